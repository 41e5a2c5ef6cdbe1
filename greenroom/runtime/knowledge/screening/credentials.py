"""Whether a text holds a credential.

Some are known by their shape, such as a vendor's key. Others are known only by what stands before
them: "my password is tr0ub4dor" holds one and "my password is expired" does not, so there the value
has to look like a secret too.
"""

from greenroom.runtime.knowledge.screening.patterns import any_of

_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY"
_KEY_SHAPES = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"AIza[\w-]{35}",  # Google
    r"gh[pousr]_\w{30}|github_pat_\w{30}|glpat-[\w-]{20}",  # GitHub, GitLab
    r"(?:mk|st|sk|rk)_(?:live|test)_[A-Za-z0-9]{16}",  # Greenroom, Stripe
    r"sk-(?=[\w-]{0,60}[0-9A-Z])[\w-]{20}",  # Model providers
    r"(?:hf|npm|whsec|gsk|login)_[A-Za-z0-9]{30}",  # Other tokens with a prefix
    r"xox[abeprs]-[\w-]{10}|hooks\.slack\.com/services/\w{8}",  # Slack
    r"SG\.[\w-]{20,30}\.[\w-]{20}",  # SendGrid
    r"eyJ[\w-]{8,400}+\.eyJ[\w-]{8}",  # A JSON Web Token
    r"(?i:bearer|authorization: basic) (?=[\w.+/-]{0,40}[0-9=])[\w.+/=-]{16}",  # An HTTP header
)
_KEY = rf"(?<![\w-])(?:{'|'.join(_KEY_SHAPES)})"

_PASSWORD = r"(?:pass(?:word|wd|phrase|code)|pwd|adgangskoden?|kodeord(?:et)?|wachtwoord)"
# Between a name and its value: ": ", " = ", " is ", " for the shop was ".
_IS = r"(?:[\"']?\s{0,3}[:=]\s{0,3}|(?:\s[\w'-]{1,20}+){0,4}?\s(?:is|was|er|to|til):?\s)[\"'`]?"
# What is said about a password, as against the password itself.
_STATE = r"\w{0,30}(?:ed|ing|et)\b|strong|secure|secret|invalid|incorrect|forkert|ver|ge|on"

# In these places any value is a secret, even a mere word.
_SECRET_BY_PLACE = (
    # postgres://shop:walrus@host
    r"://[^\s:/@]{0,64}+:(?![$<{*]|pass(?:word)?@)[^\s/@]{3,128}+@",
    # password: "correct horse"
    rf"{_PASSWORD}(?:\"?\s?[:=]\s?|\s(?:is|er)\s)[\"'](?![$<{{*])[^\n\"']{{4,80}}+[\"']",
    # My email password is walrus.
    rf"\b(?:my|min|mit|mijn)\s(?:\w{{1,20}}\s)?{_PASSWORD}\s(?:is|er)\s"
    rf"(?!{_STATE})\w{{6,40}}+\.?$",
    # password=walrus
    rf"{_PASSWORD}=[a-z]{{4,80}}+(?![\w.(\[])",
    # The PIN is 4417
    rf"\b(?:pin(?:[ -]?[ck]oden?)?|cvv|cvc|passcode)(?:{_IS}|\s)\d{{3,8}}\b",
    # Recovery phrase: (twelve words)
    r"(?:seed|recovery) phrase(?: is:?|:)(?: [a-z]{3,8}){12}",
)

_SECRET_NAME = (
    rf"(?:{_PASSWORD}|(?:api|secret|access|private|account)[ _-]?(?:key|nøglen?|sleutel)|"
    r"(?:access|auth|api|refresh|bot)[ _-]?token|_token|(?:client|app|webhook|_)[ _-]?secret|"
    r"(?:secret|token)(?=\"?\s?[=:]))"
)
# In these, `_looks_secret` judges the value.
_NAMED_VALUE = (
    # The API key is 8f3a1c
    rf"{_SECRET_NAME}{_IS}(?P<value>[^\s\"'`]{{6,200}}+)",
    # password walrus7
    rf"{_PASSWORD}\s(?P<value>(?=[a-z]{{1,20}}\d)[^\s\"'`]{{6,200}}+)",
)
_PLACEHOLDER = (
    r"^[$<{\[(%/~]",  # $TOKEN, <key>, a path
    r"^(?:https?:|os\.|process\.|your)",  # Where to find it.
    r"^(?:\d{1,3}-[a-z]|\d{4}-\d\d-)",  # "12-character", a date
    r"[*x]{4}",  # Masked.
)
_UNLIKE_A_WORD = (r"[\d!@#$%^&*+]", r"[a-z][A-Z][a-z]+[A-Z]", r"^[A-Za-z]{24}")

_CARD = r"(?<![\w-])(?:[45]\d{3}([ -]?)\d{4}\1\d{4}\1\d{4}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?![\w-])"
_CARD_WORDS = ("card", "visa", "amex", "kort", "kaart")


def holds_credential(text: str) -> bool:
    return bool(
        any_of(_PRIVATE_KEY, _KEY).search(text)
        or any_of(*_SECRET_BY_PLACE, ignore_case=True).search(text)
        or _holds_named_secret(text)
        or _holds_card_number(text)
    )


def _holds_named_secret(text: str) -> bool:
    named = any_of(*_NAMED_VALUE, ignore_case=True).finditer(text)
    return any(_looks_secret(each["value"]) for each in named)


def _looks_secret(value: str) -> bool:
    """Tells a secret from the next word of a sentence, and from the name of a variable."""
    value = value.rstrip(".,;:!?)")
    if len(value) < 6 or value == "1Password":
        return False
    if any_of(*_PLACEHOLDER, ignore_case=True).search(value):
        return False
    return bool(any_of(*_UNLIKE_A_WORD).search(value))


def _holds_card_number(text: str) -> bool:
    """One long order number in ten passes the check digit, so a card must also be mentioned."""
    if not any_of(*_CARD_WORDS, ignore_case=True).search(text):
        return False
    return any(_has_check_digit(card[0]) for card in any_of(_CARD).finditer(text))


def _has_check_digit(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
