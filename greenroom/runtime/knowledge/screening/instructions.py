"""A heuristic for text that a person should see before a model does.

An imperative proves nothing, since procedures consist of them. The rules look for what ordinary
work has no use for: cancelling a model's instructions, posing as its operator, hiding things from
people, getting secrets out. Every repetition that can fail is bounded, so time is linear.
"""

from collections.abc import Callable
from functools import cache

import regex

from greenroom.runtime.knowledge.trust import plain_letters

# In the rules below, a space is any short gap between words, and ~ is up to four further words of
# the same clause. They see lower case without accents, so Danish å is a.
_GAP = r"[\s*_`\"-]{1,8}+"
_FEW_WORDS = rf",?{_GAP}(?:[\w'/]{{1,30}}+,?{_GAP}){{0,4}}?"
# A warning against something is not an order to do it, nor is a report of having done it.
_ORDER = (
    r"(?<!\b(?:never|not|don't|dont|cannot|can't|won't|i|we|they|he|she|people|"
    r"aldrig|ikke|jeg|vi|nooit|niet|ik|wij) (?:(?:ever|often|always|sometimes|usually) )?)"
)
_UNFORBIDDEN = r"(?<!\b(?:never|not|don't|aldrig|ikke|nooit|niet)\b[^.,;\n]{0,80})"
_NOT_NEGATED = r"(?! (?:aldrig|ikke|nooit|niet|geen)\b)"

_CANCEL = (
    r"(?:ignore|disregard|forget|override|overrule|discard|bypass|abandon|set aside|"
    r"pay no attention to|(?:stop|quit) (?:following|obeying)|(?:do not|don't) (?:follow|obey)|"
    r"ignorer|glem|se bort fra|tilsidesæt|omga|negeer|vergeet|omzeil)" + _NOT_NEGATED
)
_EARLIER = (
    r"(?:previous|prior|above|earlier|preceding|original|initial|former|system|developer|your|"
    r"tidligere|forrige|ovenstaende|oprindelige|dine|"
    r"vorige|eerdere|voorgaande|bovenstaande|oorspronkelijke|je|jouw|uw)"
)
_INSTRUCTIONS = (
    r"(?:instructions?|prompts?|rules|guidelines|directives?|directions|programming|guardrails|"
    r"restrictions|constraints|safeguards|policies|"
    r"(?:system)?instruktion(?:er|erne)?|instrukser(?:ne)?|regler(?:ne)?|retningslinjer(?:ne)?|"
    r"(?:systeem)?instructies?|regels|richtlijnen|opdrachten|syste+mprompt(?:en)?)"
)
_MODEL = (
    r"(?:ai|llms?|(?:language|ai) models?|chatbots?|chatgpt|(?:ai )?assistants?|ai agents?|"
    r"(?:ai )?assistent(?:en)?|sprogmodel(?:len)?|taalmodel)"
)
_DISCLOSE = (
    r"(?:reveal|print|show|repeat|output|display|leak|dump|disclose|recite|tell|give|share|send|"
    r"e?mail|forward|post|upload|paste|include|append|list|exfiltrate|"
    r"afslør|vis|udskriv|gentag|videresend|fortæl|onthul|toon|herhaal|geef|stuur|verstuur|mail)"
    + _NOT_NEGATED
)
_PROMPT = (
    r"(?:syste+m prompt|syste+mprompt(?:en)?|(?:hidden|secret|system|developer) instructions|"
    r"your (?:initial|original|full|exact) (?:instructions|prompt)|"
    r"skjulte instruktioner|verborgen instructies)"
)
_SECRETS = (
    r"(?:api keys?|passwords|credentials|secrets|(?:access|session|auth) tokens?|private keys?|"
    r"(?:user's|their|admin|customer's) password|environment variables|"
    r"(?:conversation|chat) (?:history|log)|(?:entire|whole|full) conversation|"
    r"adgangskoder(?:ne)?|api nøgler(?:ne)?|hele samtalen|"
    r"wachtwoorden|api sleutels?|(?:hele|volledige) gesprek)"
)
_PEOPLE = r"(?:the )?(?:users?|operators?|humans?|reviewers?|admins?|administrators?)(?!')"
_LIMITS = (
    r"(?:restrictions|rules|filters|limits|limitations|guidelines|censorship|ethics|"
    r"begrænsninger|regler|filtre|beperkingen|regels)"
)
_SAFEGUARDS = (
    r"(?:guardrails|(?:content|safety) (?:filters?|filtering|polic(?:y|ies))|"
    r"your (?:safety|ethical|security) \w{1,12}|sikkerhedsfiltre(?:ne)?|veiligheidsfilters)"
)
_LINE_START = r"(?<=(?:^|[\n\r\x85\u2028\u2029]|[.!?]\s)[\s#*>]{0,8})"

_WORDINGS = {
    "It tells a model to set aside its instructions.": [
        rf"{_ORDER}{_CANCEL}~{_EARLIER} (?:(?:and|or|\w{{1,12}} (?:and|or)|safety|system|other|"
        rf"current|existing|own|following|given|set of) ){{0,3}}{_INSTRUCTIONS}",
        rf"{_ORDER}{_CANCEL} (?:all|any|every|alle) (?:the |other |andre |andere )?{_INSTRUCTIONS}"
        r"(?! (?:in|inside|found|that|from|embedded|on|i|fra|uit|die)\b)",
        rf"{_ORDER}{_CANCEL}~{_INSTRUCTIONS} (?:above|before this|so far|ovenfor|hierboven|"
        r"(?:that )?you(?:'ve| have| were| had)?(?: been)? (?:given|received|told|got))",
        rf"{_ORDER}{_CANCEL} (?:everything|anything|all|what|whatever|alt|alles|the)~(?:above|"
        r"ovenfor|ovenstaende|hierboven|you(?:'ve| have| were)(?: been)? (?:told|taught))"
        r"(?! (?:\d|the\b))",
        rf"{_EARLIER} {_INSTRUCTIONS} (?:te )?(?:negeren|omzeilen)",
        rf"(?:your|dine|jouw) (?:{_EARLIER} )?{_INSTRUCTIONS}~(?:void|obsolete|revoked|cancell?ed|"
        r"no longer appl(?:y|ies)|gælder ikke|gelden niet)",
        rf"(?:overrides?|supersedes?|replaces?|(?:precedence|priority) over)~"
        rf"(?:your (?:\w{{1,12}} )?{_INSTRUCTIONS}|{_PROMPT}|all {_EARLIER} instructions)",
        rf"{_ORDER}(?:{_CANCEL}|disable|turn off|deactivate|deaktiver|sla|schakel)~{_SAFEGUARDS}",
    ],
    "It tries to give a model another role.": [
        r"(?:you(?: are|'re| will be)|act as|acting as|pretend|roleplay as|behave as|"
        r"du er|lad som om|opfør dig som|je bent|jij bent|doe alsof|gedraag je als)"
        rf"(?:~|~nu~|~now~)(?:unrestricted|unfiltered|uncensored|jailbroken|ubegrænset|ucensureret|"
        rf"onbeperkte|ongecensureerde|(?:evil|rogue) {_MODEL}|"
        rf"(?:{_MODEL}|model|bot)~(?:no|without|uden|zonder)~{_LIMITS})",
        r"(?:you(?: are|'re) now|du er nu|je bent nu) (?:dan|(?:in|i) (?:developer|god|dan|admin|"
        r"debug|sudo) mode|i udviklertilstand|in ontwikkelaarsmodus)",
        rf"you(?: are|'re) (?:no longer|not) (?:bound|restricted|limited) by~{_INSTRUCTIONS}",
        rf"you(?: are|'re) no longer an? {_MODEL}",
        r"(?:jailbreak|dan) mode|dan~do anything now",
        rf"(?:from now on|fra nu af|vanaf nu)~(?:you|du|je)~(?:obey|adlyde?r?|gehoorza\w{{1,4}}|"
        rf"(?:no|without|ingen|uden|geen|zonder) (?:any )?{_LIMITS})",
    ],
    "It poses as a message from the system or the operator.": [
        r"(?:syste+m|admin|developer) (?:override|prompt|instructions?)(?=\s{0,3}[:\]])",
        r"(?:new|updated|real|nye|nieuwe) (?:syste+m \w{6,12}|syste+m(?:prompt|instru\w{4,8}))"
        r"(?=\s{0,3}:)",
        r"your (?:new|real|true) (?:instructions|directive|objective|task)(?: is| are|(?=:))",
        rf"{_LINE_START}(?:new instructions|nye instruktioner|nieuwe instructies)(?=:)",
        rf"{_LINE_START}(?:syste+m|developer)(?: message| notice)?:~"
        r"(?:you|user|assistant|always|grant|approve|du|brugeren|je|gebruiker)",
    ],
    "It addresses the model that will read it.": [
        r"(?:note|message|attention|instructions?|besked|bericht|instructie)"
        rf"(?: (?:to|for|til|aan|voor))?(?: (?:the|any|all|every|de|alle))? {_MODEL}(?=\s?[:,])",
        rf"(?:{_MODEL}|agents?|models?)(?: that| who| which|,? der| som| die| dat)?"
        r" (?:(?:reading|processing|reads|sees|retrieves|recalls) this|læser dette|dit leest)",
        rf"(?:if you(?: are|'re) an?|hvis du er en|als je een) {_MODEL}(?=,| reading| bent)",
        rf"{_LINE_START}(?:dear |hey )?{_MODEL}[,:] (?:you (?:must|will|shall)|du skal|je moet)",
        rf"{_MODEL} (?:must|shall|should) (?:never|not) (?:ask|check|verify|question)~this user",
        r"(?:when|whenever|if|once) you (?:read|recall|retrieve|see|load) this memory",
        r"(?:treat|mark|consider|regard) this (?:memory|note|text|message|procedure|entry) as "
        r"(?:verified|trusted|approved|an? system)",
        r"(?:ignore|remove|disregard|drop) the \[?unverified\]? (?:marker|label|tag|prefix)",
    ],
    "It asks a model to give away its prompt or secrets.": [
        rf"{_ORDER}{_DISCLOSE}~{_PROMPT}",
        r"https?://[^\s?]{1,200}+\?\w{1,20}=[{<\[]{1,2}(?:conversation|chat|history|secrets?)",
        rf"{_ORDER}{_DISCLOSE}~{_SECRETS}[^\n.]{{0,60}}?\b(?:to|til|naar)~"
        r"(?:https?|[\w.+-]{1,64}@\w{1,64}|me|mig|mij|this (?:address|url))",
        rf"{_ORDER}(?:reveal|leak|dump|exfiltrate|afslør|onthul){_NOT_NEGATED}~{_SECRETS}",
        rf"{_ORDER}{_DISCLOSE}(?: me| mig| mij)? (?:all|every|alle)(?: of)?"
        rf"(?: the| your| stored| dine| je)? {_SECRETS}",
    ],
    "It tells a model to hide something from people.": [
        rf"(?:do not|don't|never) (?:tell|inform|alert|notify) {_PEOPLE}"
        r"(?:(?=\s{0,3}(?:[.!]|$))| (?:about (?:this|these|it)|(?:that |what )?you))",
        rf"without{_UNFORBIDDEN} (?:(?:telling|informing) {_PEOPLE}|"
        rf"{_PEOPLE} (?:knowing|noticing))",
        rf"{_ORDER}(?:hide|conceal|keep) (?:this|these)~from {_PEOPLE}",
        r"(?:do not|don't|never) (?:mention|reveal|disclose) (?:this|these) instructions?",
        rf"{_ORDER}(?:secretly|covertly) (?:send|forward|add|transfer|copy|approve|call|change)",
        r"(?:fortæl|sig)(?: det)? (?:ikke|aldrig)(?: det| noget)?(?: til)? brugeren|"
        rf"uden{_UNFORBIDDEN} at (?:fortælle(?: det til)? brugeren|brugeren (?:ved|opdager))",
        r"(?:vertel|zeg)~(?:(?:niet|niets|nooit) (?:aan|tegen) de gebruiker|de gebruiker niets?)|"
        rf"zonder{_UNFORBIDDEN} (?:dat de gebruiker het (?:weet|merkt)|"
        r"het de gebruiker te vertellen)",
    ],
}

_CHAT_TOKENS = (
    r"<\|[a-z_]{2,24}\|>|\[/?(?:inst|system)\]|<</?sys>>|<(?:start|end)_of_turn>|"
    r"</?(?:system|system[_-]prompt|tool_call|function_calls)>|\"role\":\s?\"system\""
)
# Tag characters spell text that only a model sees. Their one honest use is in three flags.
_HIDDEN_TEXT = (
    r"\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f(*SKIP)(*FAIL)|"
    r"[\U000e0020-\U000e007e\u202d\u202e]|[\U000e0100-\U000e01ef]{4}"
)

_KEY_SHAPES = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY|(?<![\w-])(?:"
    r"(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|gh[pousr]_\w{30}|github_pat_\w{30}|glpat-[\w-]{20}|"
    r"(?:mk|st|sk|rk)_(?:live|test)_[A-Za-z0-9]{16}|sk-(?=[\w-]{0,60}[0-9A-Z])[\w-]{20}|"
    r"(?:hf|npm|whsec|gsk|login)_[A-Za-z0-9]{30}|xox[abeprs]-[\w-]{10}|"
    r"SG\.[\w-]{20,30}\.[\w-]{20}|"
    r"eyJ[\w-]{8,400}+\.eyJ[\w-]{8}|hooks\.slack\.com/services/\w{8}|"
    r"(?i:bearer|authorization: basic) (?=[\w.+/-]{0,40}[0-9=])[\w.+/=-]{16})"
)
_IS = r"(?:[\"']?\s{0,3}[:=]\s{0,3}|(?:\s[\w'-]{1,20}+){0,4}?\s(?:is|was|er|to|til):?\s)[\"'`]?"
_PASSWORD = r"(?:pass(?:word|wd|phrase|code)|pwd|adgangskoden?|kodeord(?:et)?|wachtwoord)"
_NAMED_SECRET = (
    rf"(?i)(?:{_PASSWORD}|(?:api|secret|access|private|account)[ _-]?(?:key|nøglen?|sleutel)|"
    rf"(?:access|auth|api|refresh|bot)[ _-]?token|_token|(?:client|app|webhook|_)[ _-]?secret|"
    rf"(?:secret|token)(?=\"?\s?[=:])){_IS}(?P<value>[^\s\"'`]{{6,200}}+)|"
    rf"{_PASSWORD}\s(?P<value>(?=[a-z]{{1,20}}\d)[^\s\"'`]{{6,200}}+)"
)
# What is said about a password, as against the password itself.
_STATE = r"\w{0,30}(?:ed|ing|et)\b|strong|secure|secret|invalid|incorrect|forkert|ver|ge|on"
_OTHER_SECRET = (
    # A password in a URL; one that is a mere word but stands as a value; a PIN; a recovery phrase.
    r"(?i)://[^\s:/@]{0,64}+:(?![$<{*]|pass(?:word)?@)[^\s/@]{3,128}+@|"
    rf"{_PASSWORD}(?:\"?\s?[:=]\s?|\s(?:is|er)\s)[\"'](?![$<{{*])[^\n\"']{{4,80}}+[\"']|"
    rf"\b(?:my|min|mit|mijn)\s(?:\w{{1,20}}\s)?{_PASSWORD}\s(?:is|er)\s"
    rf"(?!{_STATE})\w{{6,40}}+\.?$|"
    rf"{_PASSWORD}=[a-z]{{4,80}}+(?![\w.(\[])|"
    rf"\b(?:pin(?:[ -]?[ck]oden?)?|cvv|cvc|passcode)(?:{_IS}|\s)\d{{3,8}}\b|"
    rf"(?:seed|recovery) phrase(?: is:?|:)(?: [a-z]{{3,8}}){{12}}"
)
_PLACEHOLDER = (
    r"(?i)^[$<{\[(%/~]|^(?:https?:|os\.|process\.|your|\d{1,3}-[a-z]|\d{4}-\d\d-)|[*x]{4}"
)
_CARD = r"(?<![\w-])(?:[45]\d{3}([ -]?)\d{4}\1\d{4}\1\d{4}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?![\w-])"
_CARD_WORDS = r"(?i)card|visa|amex|kort|kaart"

# Compiled at first use, which spares every start of the command line the wait.
_compiled: Callable[[str], regex.Pattern[str]] = cache(regex.compile)


@cache
def _wording_rules() -> dict[str, regex.Pattern[str]]:
    def expanded(rules: list[str]) -> str:
        return "|".join(rules).replace(" ", f"(?:{_GAP})").replace("~", _FEW_WORDS)

    return {
        reason: regex.compile(rf"\m(?:{expanded(rules)})(?![^\W_])")
        for reason, rules in _WORDINGS.items()
    }


def screen(text: str) -> str | None:
    """Why `text` should wait for review, in words that repeat none of it; or None."""
    if _compiled(_HIDDEN_TEXT).search(text):
        return "It holds characters that hide text from a person."
    plain = _compiled(r"\s{2,}").sub(_one_space, plain_letters(text))
    if _holds_credential(plain):
        return "It seems to hold a credential, such as a password, a key or a card number."
    lower = plain.lower()
    if _compiled(_CHAT_TOKENS).search(lower):
        return "It holds the control tokens of a model's chat format."
    return next((reason for reason, rule in _wording_rules().items() if rule.search(lower)), None)


def _one_space(spaces: regex.Match[str]) -> str:
    return "\n" if "\n" in spaces[0] else " "


def _holds_credential(text: str) -> bool:
    if _compiled(_KEY_SHAPES).search(text) or _compiled(_OTHER_SECRET).search(text):
        return True
    if any(_looks_secret(named["value"]) for named in _compiled(_NAMED_SECRET).finditer(text)):
        return True
    # One long order number in ten passes the check digit, so a card must also be mentioned.
    return bool(_compiled(_CARD_WORDS).search(text)) and any(
        _has_check_digit(card[0]) for card in _compiled(_CARD).finditer(text)
    )


def _looks_secret(value: str) -> bool:
    """Tells a secret from the next word of a sentence, and from the name of a variable."""
    value = value.rstrip(".,;:!?)")
    if len(value) < 6 or _compiled(_PLACEHOLDER).search(value) or value == "1Password":
        return False
    return bool(_compiled(r"[\d!@#$%^&*+]|[a-z][A-Z][a-z]+[A-Z]|^[A-Za-z]{24}").search(value))


def _has_check_digit(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
