import gzip
import io
import json
import pickle
import shutil
import tarfile

import pytest

import speechkit
from speechkit.errors import ModelError, OptionError
from tests.conftest import NEMO

EXPECTED = json.loads((NEMO / "expected.json").read_text())


def edited(tmp_path, member, edit):
    with tarfile.open(NEMO / "rnnt.nemo") as source, tarfile.open(tmp_path / "edited.nemo", "w") as target:
        for item in filter(tarfile.TarInfo.isfile, source):
            contents = source.extractfile(item).read()
            contents = edit(contents) if item.name.endswith(member) else contents
            item.size = len(contents)
            target.addfile(item, io.BytesIO(contents))
    return tmp_path / "edited.nemo"


@pytest.mark.parametrize(("name", "head"), [(name, head) for name in EXPECTED for head in EXPECTED[name]])
def test_each_head_decodes_as_nemo_did(name, head, sample):
    asr, expected = speechkit.load(NEMO / f"{name}.nemo", head=head, precision="fp32"), EXPECTED[name][head]
    transcript = asr.transcribe([sample[:9000], sample])[1]
    assert (transcript.tokens, transcript.text) == (expected["tokens"], " ".join(expected["text"].split()))
    if head == "ctc":
        assert transcript.nbest[0].score == pytest.approx(expected["score"], abs=1e-2)
    else:
        assert [round(span.start / 0.08) for span in transcript.nbest[0].spans] == expected["frames"]
    assert asr.vocabulary.decode(asr.vocabulary.encode("the ferry captain")) == "the ferry captain"


def test_a_gzipped_archive_and_a_folder_that_holds_one_load(tmp_path, sample):
    (tmp_path / "old.nemo").write_bytes(gzip.compress((NEMO / "rnnt.nemo").read_bytes()))
    tokens = speechkit.load(tmp_path, precision="fp32").transcribe(sample).tokens
    assert tokens == EXPECTED["rnnt"]["transducer"]["tokens"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"ConformerEncoder", b"ConvASREncoder", "EncDecRNNTBPEModel with encoder._target_='ConvASREncoder'"),
        (b"n_heads: 2", b"self_attention_model: rel_pos_local_attn", "rel_pos_local_attn' is not supported"),
        (b"n_heads: 2", b"att_context_size: [70, 13]", r"att_context_size=\[70, 13\]"),
        (b"num_extra_outputs: 0", b"num_extra_outputs: 2", "several blanks"),
        (b"n_layers: 2", b"n_layers: 3", "weights lack encoder.layers.2"),
        (b"d_model:", b"size:", "d_model"),
        (b"n_heads: 2", b"n_heads: !!python/name:os.system", "corrupt, or not a .nemo"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, old, new, cause):
    with pytest.raises(ModelError, match=cause):
        speechkit.load(edited(tmp_path, "model_config.yaml", lambda text: text.replace(old, new)))


def test_pickled_code_is_refused_and_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "ran"))

    with pytest.raises(ModelError, match="holds more than tensors"):
        speechkit.load(edited(tmp_path, "model_weights.ckpt", lambda _: pickle.dumps(Trap(), 2)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("size", [0, 100, 60_000])
def test_a_truncated_archive_is_refused(tmp_path, size):
    (tmp_path / "cut.nemo").write_bytes((NEMO / "rnnt.nemo").read_bytes()[:size])
    with pytest.raises(ModelError, match=r"corrupt|cannot read"):
        speechkit.load(tmp_path / "cut.nemo")


def test_a_missing_head_is_refused():
    with pytest.raises(OptionError, match="has no CTC head"):
        speechkit.load(NEMO / "rnnt.nemo", head="ctc")
    with pytest.raises(OptionError, match="is a CTC model"):
        speechkit.load(NEMO / "ctc.nemo", head="transducer")
