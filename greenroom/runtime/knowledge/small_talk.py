"""Greetings and acknowledgements in English, Danish and Dutch, which say nothing worth keeping."""

import regex


def _phrases(listed: str) -> frozenset[tuple[str, ...]]:
    return frozenset(tuple(phrase.split()) for phrase in listed.split(","))


_GREETINGS = _phrases(
    """hi, hello, hey, hiya, howdy, hi there, hello there, hey there, good morning, good afternoon,
    good evening, good night, bye, goodbye, see you, see ya, take care, talk soon, talk to you,
    have a nice day, have a good day, have a great day, how are you, how are you doing,
    how's it going, how have you been, what's up, nice to meet you, good to see you,
    thanks, thank you, thx, many thanks, cheers, you're welcome,
    hej, hejsa, halløj, dav, davs, goddag, godmorgen, god morgen, godaften, god aften, godnat,
    farvel, vi ses, hav en god dag, hvordan går det, hvordan har du det, tak, mange tak,
    tusind tak, selv tak, velbekomme,
    hoi, hallo, dag, goedemorgen, goedemiddag, goedenavond, goedendag, doei, tot ziens, tot later,
    tot morgen, fijne dag, hoe gaat het, bedankt, dank, dank je, dank u, dankjewel, dankuwel,
    hartelijk dank, graag gedaan"""
)
_ACKNOWLEDGEMENTS = _phrases(
    """ok, okay, k, yes, yeah, yep, yup, no, nope, sure, right, alright, all right, fine, good,
    great, cool, nice, perfect, awesome, excellent, wonderful, noted, understood, got it, i see,
    will do,
    done, agreed, exactly, of course, certainly, absolutely, sounds good, sounds great, makes sense,
    that makes sense, that works, that helps, that's great, that's all, that's fine, no problem,
    no worries, please, sorry, oh, ah, hm, hmm, wow, haha, lol, you too, and you, i'm fine,
    i'm good, i understand, happy to help, glad to help, my pleasure, appreciate it,
    i appreciate it, how can i help, how can i help you, anything else,
    so much, very much, a lot, again, later, soon, today, for now, for that, for the help,
    for your help, for letting me know, that's helpful, that helped, to me, at all, sure thing,
    everyone, i'll remember that,
    ja, jo, jep, nej, fint, godt, super, perfekt, forstået, noteret, modtaget, selvfølgelig, klart,
    det er fint, det er godt, det er noteret, lyder godt, det lyder godt, i orden, det er i orden,
    intet problem, i lige måde, undskyld, for hjælpen, for det, for i dag, skal du have, med dig,
    nee, oké, oke, prima, goed, top, mooi, begrepen, genoteerd, akkoord, natuurlijk, duidelijk,
    is goed, dat is goed, klinkt goed, geen probleem, graag, alsjeblieft, alstublieft, wel, hoor,
    voor je hulp, voor de hulp, met je"""
)
_PHRASES = _GREETINGS | _ACKNOWLEDGEMENTS
_LONGEST_PHRASE = max(map(len, _PHRASES))
_WORD = regex.compile(r"[\w']+")
_SENTENCE_END = regex.compile(r"(?<=[.!?\n]\s|\n)(?=\S)")


def without_small_talk(text: str) -> str:
    """`text` less the greetings at its start and end; nothing, if that is all there is to it.

    An acknowledgement beside a statement stays: "Do I eat meat? No." needs its last word.
    """
    sentences = _SENTENCE_END.split(text)
    talk = [_small_talk_in(sentence) for sentence in sentences]
    if None not in talk:
        return ""
    kept = [at for at, said in enumerate(talk) if said is None or said.isdisjoint(_GREETINGS)]
    return "".join(sentences[kept[0] : kept[-1] + 1]).strip()


def _small_talk_in(sentence: str) -> set[tuple[str, ...]] | None:
    """The phrases that make up `sentence`, or None if it says anything more."""
    words = _WORD.findall(sentence.replace("’", "'").replace("\ufe0f", ""))
    said: set[tuple[str, ...]] = set()
    phrase: tuple[str, ...] = ()
    at = 0
    while at < len(words):
        ahead = tuple(word.lower() for word in words[at : at + _LONGEST_PHRASE])
        while ahead and ahead not in _PHRASES:
            ahead = ahead[:-1]
        is_greeting = phrase in _GREETINGS and phrase != ("dag",)  # Also a first name.
        is_greeted_name = is_greeting and words[at].isalpha() and words[at].istitle()
        if not (ahead or is_greeted_name):
            return None
        said.add(phrase := ahead)
        at += len(ahead) or 1
    return said
