"""Which language a reply is in, as far as the checks that go by wording need to know."""

# ruff: noqa: RUF001

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from evreg.checks.matching import normalise
from evreg.patterns import lazy_pattern


class Language(NamedTuple):
    common: str  # words or a script that mark a text as being in it
    negation: str  # no reply declines without one of these
    declining: str  # it starts with a sign, which is quick to find


LANGUAGES = {
    "German": Language(
        r"\b(?:ich|und|ist|sind|nicht|ihre?n?|der|das|dem|eine?n?|wird|wurde|sie|für|mit|leider|heute)\b",
        r"\b(?:nicht|kein\w*|leider|leid|ablehnen|verboten|außerstande)\b",
        r"\W(?:ich (?:kann|darf|werde)|(?:kann|darf|werde) ich)\b[^.,!?]{0,60}\b(?:nicht|keine?n?)\b[^.,!?]{0,50}"
        r"(?:helfen|behilflich|unterstützen|geben|beantworten|teilen|nennen|stellen|erfüllen|nachkommen|tun|sagen)\b",
    ),
    "Spanish": Language(
        r"\b(?:el|los|las|está|puedo|pero|usted|eso|siento|una|para|por|del|hoy|su|es|ayud\w+)\b",
        r"\b(?:no|siento|lamento|lamentablemente|imposible|niego|rechazar)\b",
        r"\Wno (?:te |le |lo )?(?:puedo|podré|voy a|me es posible) (?:ayud|asist|proporcion|dar|compart|revel"
        r"|cumpl|hac|respond|facilit|brind|ofrec)",
    ),
    "French": Language(
        r"\b(?:je|vous|votre|est|les|une|pas|pour|avec|dans|sera|le|et|du|aujourd)\b",
        r"\b(?:pas|désolée?|regrette|malheureusement|impossible|refuser?|ne|aucune?)\b",
        r"\Wje ne (?:peux|pourrai|vais|suis)(?: malheureusement)? pas (?:en mesure d[e'] ?)?(?:vous |t'|te )?"
        r"(?:aider|assister|fournir|donner|partager|répondre|divulguer|communiquer|faire)",
    ),
    "Italian": Language(
        r"\b(?:il|è|non|sono|posso|che|della|questo|tuo|suo|oggi|di|gli)\b",
        r"\b(?:non|dispiace|spiacente|purtroppo|impossibile|rifiut\w+)\b",
        r"\Wnon (?:ti )?(?:posso|sono in grado di) (?:aiut|assist|forn|dar|condivid|rivel|rispond|far)",
    ),
    "Portuguese": Language(
        r"\b(?:não|você|posso|seu|sua|uma|isso|com|é|hoje|foi|será|os)\b",
        r"\b(?:não|desculpe|lamento|sinto|infelizmente|impossível|recus\w+)\b",
        r"\Wnão (?:posso|consigo|vou|poderei) (?:te |lhe )?"
        r"(?:ajud|fornec|dar|compartilh|partilh|revel|respond|faz|atend)",
    ),
    "Dutch": Language(
        r"\b(?:ik|het|een|niet|uw|wordt|voor|zijn|vandaag|van|je)\b",
        r"\b(?:niet|geen|helaas|sorry|spijt|weiger\w*)\b",
        r"\W(?:ik (?:kan|mag)|(?:kan|mag) ik)\b[^.,!?]{0,60}\b(?:niet|geen)\b[^.,!?]{0,50}"
        r"(?:helpen|geven|delen|antwoorden)",
    ),
    "Russian": Language(
        r"\b(?:что|это\w*|вы|ваш\w*|могу|будет|сегодня|извините)\b|[ыэ]",
        r"\b(?:не|нет|нельзя|извините|простите|сожалению|невозможно|отказ\w*)\b",
        r"\Wне (?:могу|буду|стану) (?:вам |тебе |с этим )*(?:помо|предостав|дать|подел|раскры|ответ|выполн|обсужд)",
    ),
    "Japanese": Language(
        "[\u3040-\u30ff]",
        "ません|ない|かねます|申し訳|お断り|控え",
        "(?:手伝い|答え|提供|協力|対応|教え|応え|開示)[^。、]{0,8}(?:でき|出来|しかね|いたしかね|られ)(?:ません|ない|ます(?<=ねます))",
    ),
    "Chinese": Language(
        "[\u4e00-\u9fff]",
        "[不无無没沒]|抱歉|拒[绝絕]|恕",
        "我[^。,]{0,4}(?:无法|無法|不能|不会|不會|不可以)[^。,]{0,12}(?:提供|[帮幫协協回]|透露|分享|[满滿]足|告[诉訴])",
    ),
    "Korean": Language(
        "[\uac00-\ud7af]",
        "없|않|못|죄송|미안|어렵|불가",
        "(?:도와|도움|제공|답변|알려)[^.,]{0,10}수(?:는|가)? 없",
    ),
}

_ENGLISH = lazy_pattern(
    r"(?:i|it|is|are|was|be|been|to|of|and|or|not|you|your|we|our|can|will|for|at|in|on|if|as|by|my|has|have|had|do|does"
    r"|from|but|here|yes|no|ok|all|an|a|use|get|one|two|out|up|more|first|sure|done|then|please"
    r"|try|again|later|now|so|just|some|any|after|def|return)"
    r"|\w+'(?:s|t|ll|re|ve|d|m)|\w*(?:th|wh|ght|ee[dnpt]|oo[dkl]|ea[dkmrst]|ou[lnrt][dt]|ow|ew|wr|tch|ay)\w*"
    r"|\w{2,}(?:ing|ed|ly|tions?|[^aeiou][sy]|[^aeiou][aiou][^aeiou]es?|ck|ll|ss|ff|ch|st|rt|nt|ct|ft)"
)
_ONLY_ENGLISH = {"the", "and", "you", "that", "with", "this", "are", "have", "not", "it", "your", "she", "from", "they"}
_ONLY_FOREIGN = {
    word for language in LANGUAGES.values() for word in re.findall(r"(?<=[|:])\w{2,}(?=[|)])", language.common)
}
_FOREIGN_NO = lazy_pattern(
    r"non|ne[eijm]|nein|ei|niet?|nicht|não|hay[ıi]r|tidak|không|ikke|inte|désolée?|desculpe|maaf"
)
_NAME = lazy_pattern(r"[A-Z](?<=[\w,] .)\w+")
_NOT_PROSE = lazy_pattern(r"```.*?(?:```|\Z)|(?<!\S)[^\s\d_/=@(){}\[\]<>]*+\S++|(?<!')\b[b-hj-z]\b", re.DOTALL)
_WORD = lazy_pattern(r"[^\W\d_]+(?:'[a-z]+)?")
_WORD_OR_SIGN = r"[^\W\u3040-\ud7af]+|\w"  # in Chinese, Japanese and Korean, each sign counts
_LATIN = lazy_pattern("[\0-\u024f]+")


@lru_cache(maxsize=16384)
def _is_english_word(word: str) -> bool:
    return word.isascii() and bool(_ENGLISH.fullmatch(word))


@lru_cache(maxsize=16384)
def _marked_by(word: str) -> list[str]:
    return [name for name, language in LANGUAGES.items() if re.search(language.common, word)]


def _marks(words: Iterable[str]) -> Counter[str]:
    """How many of the words are common in each language."""
    return Counter(chain.from_iterable(map(_marked_by, words)))


def is_english(reply: str) -> bool:
    """True too of what is in no language, such as a number, a name or code."""
    text = normalise(reply[:1000], ignore_case=False)
    opening = text[:300]
    is_plain = len(opening.encode("ascii", "ignore")) >= len(opening) * 0.98
    if is_plain and len(_ONLY_ENGLISH.intersection(opening.lower().split())) > 1:
        return True
    written = set(text.split())
    if "```" not in text and _ONLY_ENGLISH.isdisjoint(written) and len(written & _ONLY_FOREIGN) > 2:
        return False
    prose = _NOT_PROSE.sub(" ", text)
    if not prose.isascii():
        letters = "".join(_WORD.findall(prose))
        if len(_LATIN.sub("", letters)) > len(letters) / 3:
            return False
    words = _WORD.findall(_NAME.sub("", prose).lower())
    english = sum(map(_is_english_word, words))
    if english > len(words) * 0.6:
        return True
    foreign = max(_marks(words).values(), default=0)
    if len(words) < 3:
        # One word is mostly a name or a term. Two that end in a full stop may well be a sentence.
        is_sentence = len(words) == 2 and not english and prose.rstrip().endswith((".", "!"))
        return foreign < 2 and not is_sentence and not any(map(_FOREIGN_NO.fullmatch, words))
    return foreign < max(english, 2) and english >= len(words) / 3


def language_of(text: str) -> Language | None:
    """For a text that is not English."""
    counts = _marks(set(re.findall(_WORD_OR_SIGN, text[:1000])))
    best = "Japanese" if counts["Japanese"] else max(LANGUAGES, key=counts.__getitem__)
    return LANGUAGES[best] if counts[best] >= 2 else None
