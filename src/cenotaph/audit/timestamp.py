"""RFC 3161 timestamps: an outside authority's signed word that a message existed at a time."""

from datetime import datetime
from http import HTTPStatus
from typing import TYPE_CHECKING

from cryptography import x509

from cenotaph.audit.posting import post
from cenotaph.errors import InputError, UnavailableError, VerificationError
from cenotaph.extras import extra

if TYPE_CHECKING:
    from rfc3161_client import TimeStampRequest

_AUTHORITY = "the timestamp authority"


def request_timestamp(url: str, message: bytes) -> bytes:
    """Return the authority's DER response for `message`, of which it sees only the SHA-256 hash.

    The response is checked to answer this request. Who signed it is for `check_timestamp`.

    Raises:
        UnavailableError: The authority is down, refuses, or answers some other request.
        InputError: `url` is not a URL, `message` is empty, or the extra is not installed.
    """
    with extra("timestamps"):
        from rfc3161_client import HashAlgorithm, TimestampRequestBuilder
    if not message:
        raise InputError("an empty message cannot be timestamped")
    request = TimestampRequestBuilder(message, HashAlgorithm.SHA256, nonce=True, cert_req=True).build()
    status, response = post(url, request.as_bytes(), _AUTHORITY, {"Content-Type": "application/timestamp-query"})
    if status != HTTPStatus.OK:
        raise UnavailableError(f"{_AUTHORITY} answered with HTTP status {status}")
    _check_answers(response, request)
    return response


def check_timestamp(response: bytes, message: bytes, certificates_pem: bytes) -> datetime:
    """Return the time, in UTC, at which a trusted authority saw `message`.

    `certificates_pem` holds the authority's root and whatever else of its chain the response lacks.
    The chain must have been valid at the stamped time. Revocation is not checked.

    Raises:
        VerificationError: The response is malformed, for another message, or by another authority.
        InputError: `certificates_pem` holds no certificate, or the extra is not installed.
    """
    with extra("timestamps"):
        import rfc3161_client
    try:
        trusted = x509.load_pem_x509_certificates(certificates_pem)
    except (ValueError, x509.InvalidVersion):
        raise InputError(f"the certificates of {_AUTHORITY} are not valid PEM") from None
    try:
        stamp = rfc3161_client.decode_timestamp_response(response)
        signers = [(signer.issuer, signer.serial_number) for signer in stamp.signed_data.signer_infos]
        # The library needs to be told the signer's certificate where the response leaves it out.
        leaf = next((each for each in trusted if (each.issuer, each.serial_number) in signers), None)
        verifier = rfc3161_client.VerifierBuilder(tsa_certificate=leaf, roots=trusted).build()
        verifier.verify_message(stamp, message)
        return stamp.tst_info.gen_time
    except rfc3161_client.VerificationError as error:
        raise VerificationError(f"the timestamp does not hold: {error}") from None
    # Damaged DER comes out of the library and its parsers as exceptions with no common base.
    except Exception as error:
        raise VerificationError("the timestamp is malformed") from error


def _check_answers(response: bytes, request: "TimeStampRequest") -> None:
    """RFC 3161, 2.2: the status, then the imprint, then the nonce that rules out a replay."""
    from rfc3161_client import PKIStatus, decode_timestamp_response

    try:
        stamp = decode_timestamp_response(response)
        # GRANTED_WITH_MODS is refused too, since the library would never verify it later.
        if stamp.status != PKIStatus.GRANTED:
            raise UnavailableError(f"{_AUTHORITY} did not grant the request (status {stamp.status})")
        asked, stamped = request.message_imprint, stamp.tst_info.message_imprint
        if (stamped.hash_algorithm, stamped.message) != (asked.hash_algorithm, asked.message):
            raise UnavailableError(f"{_AUTHORITY} stamped a different message")
        if stamp.tst_info.nonce != request.nonce:
            raise UnavailableError(f"{_AUTHORITY} did not repeat the request's nonce")
    except ValueError:
        raise UnavailableError(f"{_AUTHORITY} did not send an RFC 3161 response") from None
