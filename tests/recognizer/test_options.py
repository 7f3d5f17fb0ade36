import numpy as np
import pytest
from omegaconf import OmegaConf

import speechkit
from speechkit import Options
from speechkit.errors import OptionError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 5, "best_of": 5, "temperature": 0.5}, "beam_size and best_of"),
        ({"best_of": 5}, "best_of needs a temperature above 0"),
        ({"best_of": 5, "temperature": 0}, "best_of needs a temperature above 0"),
        ({"patience": 2}, "patience needs beam_size"),
        ({"length_penalty": 1.1}, "length_penalty must be between 0 and 1"),
        ({"length_penalty": -0.1}, "length_penalty must be between 0 and 1"),
        ({"length_penalty": float("nan")}, "length_penalty must be between 0 and 1"),
        ({"language": "germann"}, "unknown language 'germann'; did you mean 'german'"),
        ({"beam_sise": 5}, "unknown option 'beam_sise'; did you mean 'beam_size'"),
        ({"beam_size": "wide"}, "beam_size='wide' is not valid"),
        ({"beam_size": 2.5}, "beam_size=2.5 is not valid"),
        ({"beam_size": 0}, "beam_size must be between 1 and 1000"),
        ({"beam_size": 5, "temperature": 0.5}, "beam_size needs temperature 0"),
        ({"beam_size": 2, "nbest": 3}, "nbest=3 needs"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": "hot"}, "temperature='hot' is not valid"),
        ({"temperature": [[0.1]]}, "temperature"),
        ({"task": "summarise"}, "task must be one of"),
        ({"weights": 3}, "weights=3 is not valid"),
        ({"weights": {"lenght": 1}}, "did you mean 'length'"),
        ({"weights": {"decoder": 0}}, "weights.decoder must be above 0"),
        ({"scorers": {"mine": {"_target_": "a.B"}}}, "scorers.mine has no weight"),
        ({"scorers": {"mine": {"_target_": "no_such.B"}}, "weights": {"mine": 1}}, "cannot build no_such.B"),
        ({"scorers": {"mine": 3}, "weights": {"mine": 1}}, "must be a ScorerInterface"),
    ],
)
def test_checked_before_any_model_loads(options, message):
    with pytest.raises(OptionError, match=message) as error:
        speechkit.load("./no/such/model", **options)
    assert "\n" not in str(error.value)


def test_a_bare_whisper_size_suggests_the_hub_id():
    with pytest.raises(OptionError, match="did you mean 'openai/whisper-base'"):
        speechkit.load("base")


@pytest.mark.parametrize(
    ("typed", "code"), [("EN", "en"), ("Haitian Creole", "ht"), (False, "no"), (None, None)]
)
def test_languages_as_people_type_them(typed, code):
    assert Options().updated({"language": typed}).language == code


def test_numpy_numbers_tuples_and_hydra_configs_are_accepted():
    changes = {
        "beam_size": np.int64(3),
        "temperature": (0, np.float32(0.5)),
        "weights": {"length": np.float64(2)},
    }
    options = Options().updated(changes)
    assert (options.beam_size, options.temperatures, options.weights) == (
        3,
        (0, 0.5),
        {"length": 2},
    )
    assert Options().updated(OmegaConf.structured(options)) == options


@pytest.mark.parametrize("prompt", ["${oc.env:HOME}", "???", "a, b: [c]"])
def test_a_prompt_stays_text(prompt):
    assert Options().updated({"prompt": prompt}).updated({"seed": 1}).prompt == prompt
