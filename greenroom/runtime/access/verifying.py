"""Verifying the JWTs of an application's identity provider.

PyJWT checks the signature, the issuer and the audience. Times are checked here, against the
runtime's clock. A token chooses neither its algorithm nor where its key comes from: each of the
issuer's keys serves one algorithm, and headers such as `jku` and `jwk` are ignored.

PyJWT and cryptography take 9 MB, so a server imports this module only for its first JWT.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from greenroom.runtime.access.accounts import hash_of
from greenroom.runtime.access.callers import is_address_digest
from greenroom.runtime.access.tokens import AHEAD_SECONDS, Token, expired, refusal
from greenroom.runtime.access.web import SignIn
from greenroom.runtime.documents import JsonObject, cleaned, encode_sorted
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.fields import ERASED
from greenroom.runtime.limits import KIB, Limits

ALGORITHMS = ("RS256", "ES256", "EdDSA")
TOKEN_CHARS = 16 * KIB  # This bounds the claims too, which approvals and workflows store.
MOST_KEYS = 100  # Of one issuer. Later ones are ignored.
MOST_TRIED_KEYS = 4  # For one token, if it names no key or several have its `kid`.
RSA_BITS = range(2048, 8193)  # A shorter key is weak, and a longer one would hold up the loop.
LATEST_SECONDS = 10**11  # Times are kept as microseconds, in 64 bits.

_REQUIRED = ["iss", "aud", "iat", "exp", "sub"]
_WITHOUT_TIMES: Any = {"verify_exp": False, "verify_iat": False, "verify_nbf": False}
_UNSIGNED: Any = {"verify_signature": False, "verify_iss": True, "verify_aud": True}


class SigningKey(NamedTuple):
    kid: object
    digest: str  # It differs if the issuer puts another key under the same `kid`.
    public: jwt.PyJWK


def signing_keys(listed: Iterable[Any]) -> list[SigningKey]:
    """The usable keys of a JWK set. Providers also list keys for encryption and other methods."""
    keys: list[SigningKey] = []
    for fields, _ in zip(listed, range(MOST_KEYS), strict=False):
        # Loading a private RSA key is slow, and one that has been published protects nothing.
        if isinstance(fields, dict) and fields.get("use", "sig") == "sig" and "d" not in fields:
            with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
                if _is_usable(public := jwt.PyJWK(fields)):
                    digest = hash_of(repr([fields.get(name) for name in ("n", "e", "x", "y")]))
                    keys.append(SigningKey(fields.get("kid"), digest, public))
    return keys


def _is_usable(public: jwt.PyJWK) -> bool:
    match public.algorithm_name, public.key:
        case "RS256", rsa.RSAPublicKey() as key:
            return key.key_size in RSA_BITS and key.public_numbers().e < 2**32
        case "ES256", ec.EllipticCurvePublicKey() as key:
            return isinstance(key.curve, ec.SECP256R1)
        case "EdDSA", ed25519.Ed25519PublicKey() | ed448.Ed448PublicKey():
            return True
    return False


def read_token(text: str, settings: SignIn, now_us: int, limits: Limits) -> Token:
    """Checks all but the signature, so a token that is wrong anyway causes no fetch of keys."""
    if len(text) > TOKEN_CHARS:
        raise refusal(f"is longer than {TOKEN_CHARS} characters. Have it issued with fewer claims")
    header, claims = _decoded(text, settings)
    if header.get("alg") not in ALGORITHMS:
        raise refusal("must be signed with RS256, ES256 or EdDSA")
    try:
        claims = cleaned(claims, limits.json_depth - 2)  # They are two levels into a run's input.
    except GreenroomError:
        raise refusal("has claims that are nested too deeply, or cannot be stored") from None
    issued_at_us, expires_at_us = _time_us(claims, "iat"), _time_us(claims, "exp")
    if expires_at_us <= now_us:
        raise expired()
    begins_at_us = max(issued_at_us, _time_us(claims, "nbf") if "nbf" in claims else 0)
    if begins_at_us > now_us + AHEAD_SECONDS * 10**6:
        raise refusal("is not valid yet. Check the clocks of the issuer and the server")
    person = claims["sub"]
    if not (isinstance(person, str) and 0 < len(person) <= limits.id_chars):
        raise refusal(f"needs a `sub` of 1 to {limits.id_chars} characters (the limit id_chars)")
    if person == ERASED or is_address_digest(person):
        raise refusal("has a `sub` that stands for erased or anonymous callers")
    return Token(
        text=text,
        kid=header.get("kid"),
        algorithm=header["alg"],
        person=person,
        claims=encode_sorted(claims).decode(),
        issued_at_us=issued_at_us,
        expires_at=expires_at_us // 1000,
    )


def signer_of(token: Token, keys: Iterable[SigningKey]) -> SigningKey | None:
    fitting = [
        key
        for key in keys
        if key.public.algorithm_name == token.algorithm and token.kid in (None, key.kid)
    ]
    for key in fitting[:MOST_TRIED_KEYS]:
        with suppress(jwt.PyJWTError):
            jwt.PyJWS().decode(token.text, key.public, algorithms=ALGORITHMS)
            return key
    return None


def _decoded(text: str, settings: SignIn) -> tuple[JsonObject, JsonObject]:
    try:
        whole = jwt.decode_complete(
            text,
            issuer=settings.issuer,
            audience=settings.audience,
            options=_UNSIGNED | _WITHOUT_TIMES | {"require": _REQUIRED},
        )
    except jwt.MissingRequiredClaimError as error:
        raise refusal(f"lacks the claim `{error.claim}`") from None
    except jwt.InvalidIssuerError:
        raise refusal("has an `iss` that is not exactly the issuer in [web.sign_in]") from None
    except jwt.InvalidAudienceError:
        raise refusal("has an `aud` without the audience in [web.sign_in]") from None
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise refusal("is neither a subject token nor a signed JWT") from None
    return whole["header"], whole["payload"]


def _time_us(claims: JsonObject, name: str) -> int:
    if type(seconds := claims[name]) not in (int, float) or not 0 <= seconds < LATEST_SECONDS:
        raise refusal(f"has an `{name}` that is not a time in Unix seconds")
    return int(seconds * 10**6)
