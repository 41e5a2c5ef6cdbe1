"""A server that insists on TLS and a password, with a certificate made for these tests."""

import pytest
import trustme

from tests.support.databases import sql
from tests.support.hosted import check
from tests.support.marks import unavailable
from tests.support.postgres_cluster import Cluster, find_binaries


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A URL, and the folder of `right.pem` and `wrong.pem`."""
    if find_binaries() is None:
        unavailable("install PostgreSQL")
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "right.pem")
    trustme.CA().cert_pem.write_to_path(folder / "wrong.pem")
    both = authority.issue_cert("localhost").private_key_and_cert_chain_pem.bytes().decode()
    with Cluster() as cluster:
        sql(cluster.url, "ALTER ROLE postgres PASSWORD 'p@ss/word'")
        cluster.restart_with(
            {
                "server.crt": both,
                "server.key": both,
                "postgresql.auto.conf": "ssl = on\n",
                "pg_hba.conf": "hostssl all all 127.0.0.1/32 scram-sha-256\n",
            }
        )
        yield f"postgresql://postgres:p%40ss%2Fword@localhost:{cluster.port}/postgres", folder


@pytest.mark.parametrize(
    ("host", "options", "system_trusts", "can_run", "said"),
    [
        ("localhost", "sslmode=verify-full&sslrootcert=right.pem", "wrong", True, "are verified"),
        ("localhost", "sslmode=verify-full&sslrootcert=system", "right", True, "are verified"),
        ("localhost", "sslrootcert=system", "right", True, "are verified"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=right.pem", "wrong", True, "not verified"),
        ("localhost", "sslmode=require", "wrong", True, "not verified"),
        ("localhost", "sslrootcert=system&ssl_max_protocol_version=TLSv1.2", "right", True, "1.2"),
        ("localhost", "sslmode=verify-full&sslrootcert=wrong.pem", "right", False, "was refused"),
        ("localhost", "sslmode=require&sslrootcert=wrong.pem", "right", False, "was refused"),
        ("localhost", "sslrootcert=system", "wrong", False, "certificate was refused"),
        ("127.0.0.1", "sslrootcert=system", "right", False, "mismatch"),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=right.pem", "right", False, "mismatch"),
        ("localhost", "sslmode=require&sslrootcert=system", "right", False, "verify-full"),
        ("localhost", "sslmode=verify-full", "right", False, "sslrootcert=FILE"),
        ("localhost", "sslmode=verify-full&sslrootcert=absent.pem", "right", False, "sslrootcert"),
        ("127.0.0.1", "sslmode=disable", "right", False, "sslmode"),
    ],
)
def test_certificates(secured, monkeypatch, host, options, system_trusts, can_run, said):
    url, folder = secured
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SSL_CERT_FILE", f"{system_trusts}.pem")
    findings, did_run = check(f"{url.replace('localhost', host)}?{options}")
    assert did_run == can_run
    assert said in str(findings["tls" if can_run else "connection"])


def test_a_wrong_password_is_named_and_not_shown(secured):
    findings, can_run = check(secured[0].replace("word", "hunter"))
    assert not can_run and "password authentication failed" in findings["connection"]["text"]
    assert "hunter" not in str(findings)


@pytest.mark.parametrize("option", ["sslmode=require", "sslrootcert=system"])
def test_a_server_without_tls_is_not_used_instead(cluster, option):
    findings, can_run = check(f"{cluster.url}?{option}")
    assert not can_run and "Turn TLS on" in findings["connection"]["cure"]
