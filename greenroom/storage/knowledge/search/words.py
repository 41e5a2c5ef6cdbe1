"""From text to words, in any language, without being told which.

Texts are indexed by their words as written, apart from case and accents. Stemming happens when
someone asks: a query's small words tell its language, and each other word then stands for all
words in the index that have its stem in that language. A query that gives no hint tries them all.
"""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex
from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

LONGEST_WORD = 64
_WITH_STOP_WORDS = (
    *("english", "danish", "dutch", "finnish", "french", "german", "hungarian", "italian"),
    *("norwegian", "portuguese", "russian", "spanish", "swedish"),
)
_LANGUAGES = (*_WITH_STOP_WORDS, "arabic", "greek", "romanian", "tamil", "turkish")
# tantivy's list for English, unlike its others, lacks pronouns, auxiliaries and question words.
_MORE_ENGLISH = """
    i me my we us our you your he him his she her its them those who whom whose what which when
    where why how am were been being has have had having do does did doing would could should can
    might from about than so any some both also s t d ll m re ve
"""

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTERS = rf"[[\p{{L}}\p{{N}}][\p{{M}}--\p{{Variation_Selector}}]--{_UNSPACED}]+"
_PIECE = regex.compile(rf"(?V1)({_UNSPACED}+)|{_LETTERS}(?:[-_./:]{_LETTERS})*|\p{{So}}")
_JOINER = regex.compile(r"[-_./:]")
_DIGIT = regex.compile(r"\d")
_IDEOGRAPH = regex.compile(r"[\p{Han}\p{Hangul}]")
# In other scripts a mark makes another letter.
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ð": "d", "þ": "th", "ł": "l", "ı": "i", "ё": "е"}
)


class Question(NamedTuple):
    words: list[str]  # Each once, and without stop words unless there is nothing else.
    languages: tuple[str, ...]


def words_of(text: str) -> list[str]:
    return [word for piece in _PIECE.finditer(_folded(text)) for word in _split(piece)]


def located_words(text: str) -> Iterator[tuple[str, int, int]]:
    """The words, each with where it starts and ends in the text as it is written."""
    for piece in _PIECE.finditer(text):
        folded = _folded(piece[0])
        for word in dict.fromkeys(words_of(piece[0])):
            if len(folded) != len(piece[0]) or word not in folded:
                yield word, *piece.span()
            else:
                start = piece.start() + folded.index(word)
                yield word, start, start + len(word)


def read_question(text: str) -> Question:
    written = regex.findall(r"\w+", text.lower())
    spaced = " ".join(written)
    kept = {language: _stopper(language).analyze(spaced) for language in _WITH_STOP_WORDS}
    fewest = min(map(len, kept.values()))
    words = list(dict.fromkeys(words_of(text)))
    if fewest == len(written):
        return Question(words, _LANGUAGES)
    languages = tuple(language for language in kept if len(kept[language]) == fewest)
    # One language's stop word is another's noun ("dog", "men"), so a doubtful one is kept.
    meaningful = {word for language in languages for word in kept[language]}
    stopped = {_folded(word) for word in written if word not in meaningful}
    if len(written) - fewest == 1 and "english" not in languages:
        # One small word is weak evidence: "dog names" is not Danish.
        return Question(words, (*languages, "english"))
    return Question([word for word in words if word not in stopped] or words, languages)


def stems(words: list[str], language: str) -> list[str]:
    stemmer = TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stemmer(language)).build()
    return ["".join(stemmer.analyze(word)) for word in words]


def inflects(word: str) -> bool:
    return len(word) > 2 and not _DIGIT.search(word)


def is_identifier(word: str) -> bool:
    """Such as an order number, which a model cannot tell from the next one."""
    return len(word) > 2 and bool(_DIGIT.search(word))


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def _split(piece: regex.Match[str]) -> list[str]:
    if run := piece[1]:
        pairs = [run[start : start + 2] for start in range(len(run) - 1)]
        return [*pairs, *_IDEOGRAPH.findall(run)] or [run]
    if (whole := piece[0]).isalnum():
        return [whole[:LONGEST_WORD]]
    parts = _JOINER.split(whole)
    if len(parts) > 1 and _DIGIT.search(whole):
        parts.append("".join(parts))
    return [part[:LONGEST_WORD] for part in parts]


def _stopper(language: str) -> TextAnalyzer:
    builder = TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.stopword(language))
    if language == "english":
        builder = builder.filter(Filter.custom_stopword(_MORE_ENGLISH.split()))
    return builder.build()
