"""A reference as the model would have written it, so that case and punctuation do not count against it."""

import re
from collections.abc import Callable
from itertools import groupby

from speechkit.experiments.scoring.edits import align
from speechkit.experiments.scoring.normalizers import basic
from speechkit.text.letters import is_unspaced
from speechkit.text.respelling import Respeller

_WORD = re.compile(r"[^\s-]+-*\s*")
_MARKS = re.compile(r"(\W*).*?(\W*)", re.DOTALL)


def restyle(reference: str, hypothesis: str, normalize: Callable[[str], str], respeller: Respeller) -> str:
    """The hypothesis, with the reference's words in the stretches where it is wrong."""
    plain = reference.lower() if reference.isupper() else reference
    spelled = [" ".join(respeller.readings(word, "en")[0].words) for word in plain.split()]
    whole = " ".join(filter(None, spelled))
    if any(map(is_unspaced, whole)):
        return whole
    said, heard = _WORD.findall(f"{whole} "), _WORD.findall(f"{hypothesis} ")
    from_said, from_heard = iter(said), iter(heard)
    parts = []
    for is_equal, run in groupby(
        align([*map(basic, said)], [*map(basic, heard)]), lambda pair: pair[0] == pair[1]
    ):
        pairs = list(run)
        right = "".join(next(from_said) for word, _ in pairs if word is not None)
        own = "".join(next(from_heard) for _, word in pairs if word is not None)
        parts.append(
            own
            if is_equal or normalize(right) == normalize(own)
            else _dress(right, own, respeller.keeps_case)
        )
    mended = "".join(parts).strip()
    return mended if normalize(mended) == normalize(reference) else whole


def _dress(right: str, own: str, has_case: bool) -> str:
    """`right`, with the capital and the outer marks of `own` where it has none itself."""
    marks = _MARKS.fullmatch(own.strip())
    if not right or not marks:
        return right
    if has_case:
        right = re.sub(r"\bi\b", "I", right)
        right = right[0].upper() + right[1:] if own.lstrip(marks[1])[:1].isupper() else right
    core = right.strip()
    return f"{marks[1] * core[0].isalnum()}{core}{marks[2].rstrip('-') * core[-1].isalnum()} "
