import torch
import torch.nn.functional as F

import speechkit
from recipes.distil_kda import Forgetful, batches, distil, parallel_delta_rule, unroll
from speechkit.models.transducer.kda import KDAConfig, KDAPredictor
from tests.conftest import NEMO


def test_the_training_form_equals_the_recurrence():
    torch.manual_seed(0)
    network, tokens = KDAPredictor(KDAConfig(labels=9)), torch.randint(0, 9, (2, 64))
    output, _ = network(tokens, network.init_state(2), parallel_delta_rule)
    torch.testing.assert_close(output, unroll(network, tokens), atol=2e-4, rtol=1e-3)


def test_a_student_learns_its_teacher_and_decodes_in_its_place(tmp_path, sample, sample_text):
    teacher = speechkit.load(NEMO / "hybrid_tdt.nemo", precision="fp32", device="cpu").model
    student = distil(teacher, sample_text.upper().split(), steps=150, size=32, heads=2, head_size=8)
    tokens = next(batches(sample_text.split(), teacher, seed=1))
    wanted = unroll(teacher.predictor, tokens)
    error, forgetful = (F.mse_loss(unroll(it, tokens), wanted) for it in (student, Forgetful(student)))
    assert error < forgetful and error < 0.6 * wanted.var((0, 1)).mean()

    student.save(tmp_path)
    asr = speechkit.load(NEMO / "hybrid_tdt.nemo", precision="fp32", predictor=tmp_path, beam_size=3)
    assert isinstance(asr.model.predictor, KDAPredictor)
    batched = asr.transcribe([sample[:20_000], sample])[1]
    assert batched.tokens == asr.transcribe(sample).tokens != []
