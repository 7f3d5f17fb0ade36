"""The languages that Whisper knows."""

import re

from speechkit.errors import OptionError, did_you_mean

# Each entry is a code, then its English names.
_TABLE = """
af:afrikaans, am:amharic, ar:arabic, as:assamese, az:azerbaijani, ba:bashkir, be:belarusian, bg:bulgarian,
bn:bengali, bo:tibetan, br:breton, bs:bosnian, ca:catalan:valencian, cs:czech, cy:welsh, da:danish,
de:german, el:greek, en:english, es:spanish:castilian, et:estonian, eu:basque, fa:persian, fi:finnish,
fo:faroese, fr:french, gl:galician, gu:gujarati, ha:hausa, haw:hawaiian, he:hebrew, hi:hindi, hr:croatian,
ht:haitian creole:haitian, hu:hungarian, hy:armenian, id:indonesian, is:icelandic, it:italian, ja:japanese,
jw:javanese, ka:georgian, kk:kazakh, km:khmer, kn:kannada, ko:korean, la:latin,
lb:luxembourgish:letzeburgesch, ln:lingala, lo:lao, lt:lithuanian, lv:latvian, mg:malagasy, mi:maori,
mk:macedonian, ml:malayalam, mn:mongolian, mr:marathi, ms:malay, mt:maltese, my:myanmar:burmese, ne:nepali,
nl:dutch:flemish, nn:nynorsk, no:norwegian, oc:occitan, pa:punjabi:panjabi, pl:polish, ps:pashto:pushto,
pt:portuguese, ro:romanian:moldavian:moldovan, ru:russian, sa:sanskrit, sd:sindhi, si:sinhala:sinhalese,
sk:slovak, sl:slovenian, sn:shona, so:somali, sq:albanian, sr:serbian, su:sundanese, sv:swedish, sw:swahili,
ta:tamil, te:telugu, tg:tajik, th:thai, tk:turkmen, tl:tagalog, tr:turkish, tt:tatar, uk:ukrainian, ur:urdu,
uz:uzbek, vi:vietnamese, yi:yiddish, yo:yoruba, yue:cantonese, zh:chinese:mandarin
"""
_ENTRIES = [entry.strip().split(":") for entry in _TABLE.split(",")]
_CODES = {name: entry[0] for entry in _ENTRIES for name in entry}
LANGUAGE_CODES = [entry[0] for entry in _ENTRIES]


def language_code(language: str) -> str:
    """The code for a code or an English name, in any letter case: "German" gives "de".

    Other codes of three letters, such as MMS's "fra" or "cmn-script_simplified", are a model's to judge.
    """
    name = language.strip().lower()
    if name not in _CODES and re.fullmatch(r"[a-z]{3}(-[\w-]+)?", name):
        return name
    if name not in _CODES:
        hint = did_you_mean(name, _CODES) or "; give a code such as 'en' or a name such as 'english'"
        raise OptionError(f"unknown language {language!r}{hint}")
    return _CODES[name]


def short_code(language: str) -> str:
    """Whisper's code for a name or any other code, as "fr" for "fra" or "fr-CA"; else `language` itself."""
    name = language.strip().lower()
    if name in _CODES:
        return _CODES[name]

    from langcodes import Language, tag_is_valid

    name = name.partition("-")[0]
    code = Language.get(name).prefer_macrolanguage().language if tag_is_valid(name) else None
    return {"jv": "jw", "nb": "no", "fil": "tl"}.get(code or "", code or name)


def long_code(language: str) -> str:
    """The ISO 639-3 code, as MMS names its adapters."""
    from langcodes import Language

    return language if len(language) > 2 else str(Language.get(language).to_alpha3())
