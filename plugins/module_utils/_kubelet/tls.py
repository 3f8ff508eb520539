"""TLS that verifies the chain and the name as kubectl does, whatever the defaults of this Python are."""

from __future__ import annotations

import os
import re
import ssl
import tempfile
from contextlib import suppress

from .kubeconfig import Kubeconfig, Section
from .login import Credentials

_MEMORY = "/dev/shm"
# X509_V_FLAG_PARTIAL_CHAIN, which Python 3.9 has no name for. Go trusts each given certificate, a root or not.
_PARTIAL_CHAIN = 0x80000
# Python's own level refuses the 1024-bit keys that Go accepts.
_CIPHERS = "@SECLEVEL=1:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES"
# OpenSSL's X509_V_ERR_ codes.
_OUT_OF_DATE, _OTHER_NAME = (9, 10), (62, 64)


def context(config: Kubeconfig, credentials: Credentials) -> ssl.SSLContext:
    # Not the default context: from Python 3.13, that refuses authorities without extensions that Go does not ask for.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers(_CIPHERS)
    tls.verify_flags |= _PARTIAL_CHAIN
    tls.hostname_checks_common_name = False
    try:
        config.cluster.text("tls-server-name").encode("idna")  # as ssl will
    except UnicodeError:
        raise config.cluster.error("tls-server-name", "is not a host's name") from None
    _trust(tls, config.cluster)
    if credentials.certificate:
        _present(tls, config.user, credentials)
    return tls


def advice(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _OTHER_NAME:
        return "Use an address that the certificate is for, or give one of its names as tls-server-name."
    if error.verify_code in _OUT_OF_DATE:
        return "Check this machine's clock, and renew the certificate if that is right."
    return "Give the CA that signed it as the kubeconfig's certificate-authority, or in K8S_AUTH_SSL_CA_CERT."


def _trust(tls: ssl.SSLContext, cluster: Section) -> None:
    authority = cluster.material("certificate-authority")
    if cluster.flag("insecure-skip-tls-verify"):
        if authority:
            raise cluster.error("insecure-skip-tls-verify", "and a certificate-authority are both set", "Keep one.")
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority:
        for certificate in _blocks(authority, b"CERTIFICATE"):
            with suppress(ssl.SSLError):  # Go passes over a damaged one too
                tls.load_verify_locations(cadata=certificate.decode("ascii", errors="ignore"))
        if not tls.cert_store_stats()["x509"]:
            raise cluster.error("certificate-authority", "or certificate-authority-data has no certificate in PEM form")
    else:
        tls.load_default_certs()


def _present(tls: ssl.SSLContext, user: Section, credentials: Credentials) -> None:
    # ssl takes a key only from a file, and these have no name. Not every build of Python has memfd_create.
    directory = _MEMORY if os.access(_MEMORY, os.W_OK) else None
    with tempfile.TemporaryFile(dir=directory) as chain, tempfile.TemporaryFile(dir=directory) as key:
        chain.writelines(_blocks(credentials.certificate, b"CERTIFICATE"))
        key.writelines(_blocks(credentials.key, b"[A-Z ]*PRIVATE KEY"))
        chain.seek(0)
        key.seek(0)
        try:
            tls.load_cert_chain(f"/dev/fd/{chain.fileno()}", f"/dev/fd/{key.fileno()}", password="")
        except ssl.SSLError:
            raise user.error(
                "client-certificate",
                "and client-key, or those from exec, are not a pair in PEM form with no passphrase",
            ) from None


def _blocks(pem: bytes, label: bytes) -> list[bytes]:
    pattern = b"-----BEGIN %s-----[^-]*(?:-(?!----)[^-]*)*-----END [A-Z ]*-----" % label
    return [block + b"\n" for block in re.findall(pattern, pem)]
