"""A transcript as it shows itself in a notebook."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.tape import Tape
from speechkit.errors import AudioError
from speechkit.experiments.report.media import LONGEST_AUDIO, audio_url
from speechkit.transcript import Transcript

_MOST_WORDS, _MOST_HYPOTHESES = 2000, 20


def as_html(transcript: Transcript) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    words, place, spaced = transcript.words[:_MOST_WORDS], 0, []
    for word in words:
        start = transcript.text.find(word.text, place)
        spaced.append((word, start != place))
        place = max(start, place) + len(word.text)
    return environment.get_template("transcript.html").render(
        transcript=transcript,
        words=spaced,
        nbest=transcript.nbest[:_MOST_HYPOTHESES],
        audio=_audio(transcript),
        longest_audio=LONGEST_AUDIO,
    )


def _audio(transcript: Transcript) -> str | None:
    source = transcript.source
    if source is None or (audio := source.audio) is None or not transcript.duration:
        return None
    try:
        return audio_url(Tape.open(audio, source.sample_rate).read(0, LONGEST_AUDIO * SAMPLE_RATE))
    except AudioError:  # the file has gone since
        return None
