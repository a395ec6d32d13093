"""Requests as LibreChat's application makes them."""

import time
import uuid

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.harness import Client

KEY_NAME = "chat"
ED25519 = ed25519.Ed25519PrivateKey.generate()
RSA = rsa.generate_private_key(65537, 2048)


def public_pem(private_key):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return private_key.public_key().public_bytes(*form).decode()


def token(signed_with=ED25519, **changed):
    """For a new user, unless `sub` is given. None leaves a claim out."""
    now = int(time.time())
    claims = {"iss": "librechat", "aud": "codeapi", "sub": uuid.uuid4().hex, "tenant_id": "legacy"}
    claims |= {"iat": now, "nbf": now, "exp": now + 300, **changed}
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, signed_with, "RS256" if signed_with is RSA else "EdDSA")


class User(Client):
    def __init__(self, server, token):
        super().__init__(f"{server.url}/librechat", token)

    def run(self, code, lang="bash", **fields):
        reply = self.post("/exec", json={"lang": lang, "code": code, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def post_form(self, files, route="/upload", **fields):
        parts = [("file", (name, content)) for name, content in files.items()]
        return self.post(route, data={"kind": "user", "id": "u", **fields}, files=parts)

    def upload(self, files, route="/upload", **fields):
        """Gives the references that `/exec` takes."""
        reply = self.post_form(files, route, **fields)
        assert reply.status_code == 200, reply.text
        assert reply.json()["message"] == "success"
        storage = {"storage_session_id": reply.json()["storage_session_id"]}
        return [
            {"id": f["fileId"], "name": f["filename"], **storage} for f in reply.json()["files"]
        ]

    def download(self, file):
        return self.get(f"/download/{ids(file)}", params={"kind": "user", "id": "u"})


def ids(file):
    return f"{file['storage_session_id']}/{file['id']}"
