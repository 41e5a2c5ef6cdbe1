"""An OpenID provider on loopback. It signs tokens, and signs one person in by the code flow."""

import json
import time
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from greenroom.runtime.clock import Clock
from tests.support.receivers import answer, receiving

AUDIENCE = "https://api.shop.example"
LOOPBACK = {"webhook_allow": ["127.0.0.1"]}  # The settings of a runtime that can reach it.


@cache
def private_key(kid, algorithm, bits=2048):
    if algorithm == "RS256":
        return rsa.generate_private_key(65537, bits)
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    return ed25519.Ed25519PrivateKey.generate()


def public_jwk(kid, algorithm, bits=2048):
    key = private_key(kid, algorithm, bits).public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | {"kid": kid}


class Issuer:
    def __init__(self, receiver):
        self.receiver = receiver  # Replace its `behave` for an issuer that fails.
        self.url = f"http://127.0.0.1:{receiver.port}/"
        self.keys = [public_jwk("first", "ES256")]
        self.date = None  # The header of its key set, if any.
        self.person = "ann"  # Who signs in by the code flow.
        self.discovery = {
            "issuer": self.url,
            "jwks_uri": f"{self.url}keys",
            "authorization_endpoint": f"{self.url}authorize",
            "token_endpoint": f"{self.url}token",
            "registration_endpoint": f"{self.url}register",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }
        receiver.behave = self.behave

    @property
    def fetches(self):
        return sum(request.path == "/keys" for request in self.receiver.posts)

    def web(self, **sign_in):
        """The field `web` of a deploy."""
        return {"origins": [], "sign_in": {"issuer": self.url, "audience": AUDIENCE} | sign_in}

    def claims(self, person="ann", **claims):
        """A claim that is given as None is left out."""
        now = time.time()
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": person, "iat": now, "exp": now + 3600}
        return {name: value for name, value in (usual | claims).items() if value is not None}

    def token(self, person="ann", *, kid="first", algorithm="ES256", key=None, **claims):
        key = key or private_key(kid, algorithm, 2048)
        payload = json.dumps(self.claims(person, **claims)).encode()
        return jwt.PyJWS().encode(payload, key, algorithm, {"kid": kid} if kid else None)

    async def behave(self, request, stream):
        await stream.send_all(self._answer(urlsplit(request.path), request.body))

    def _answer(self, url, body):
        match url.path:
            case "/.well-known/openid-configuration":
                return _json(self.discovery)
            case "/keys":
                dated = [f"date: {self.date}"] if self.date else []
                return _json({"keys": self.keys}, 200, *dated)
            case "/register":
                return _json(json.loads(body) | {"client_id": "a-client"}, 201)
            case "/authorize":
                asked = dict(parse_qsl(url.query))
                back = urlencode({"code": "a-code", "state": asked["state"]})
                return answer(302, f"location: {asked['redirect_uri']}?{back}")
            case "/token":
                # As RFC 8707 has it, the resource that the client names becomes the audience.
                token = self.token(self.person, aud=dict(parse_qsl(body.decode()))["resource"])
                return _json({"access_token": token, "token_type": "Bearer", "expires_in": 3600})
        return answer(404)


def _json(document, status=200, *headers):
    return answer(status, "content-type: application/json", *headers, body=json.dumps(document))


@asynccontextmanager
async def issuing():
    async with receiving() as receiver:
        yield Issuer(receiver)


class PassingClock(Clock):
    """The real clocks, which `skip` puts forward."""

    _ahead = 0

    def skip(self, seconds):
        self._ahead += seconds

    def now_us(self):
        return super().now_us() + int(self._ahead * 1e6)

    def monotonic(self):
        return super().monotonic() + self._ahead
