"""A client for witnesses, which cosign a checkpoint only if it extends the last: c2sp.org/tlog-witness."""

from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus

from cenotaph.audit.posting import post
from cenotaph.errors import AccessDeniedError, CenotaphError, InputError, UnavailableError, VerificationError
from cenotaph.proofs.notes import COSIGNATURE, Checkpoint, Note, VerifierKey, encode_base64, parse_decimal

# One request learns the witness's size and one succeeds; the rest allow for races with other writers.
MAX_ATTEMPTS = 4


def cosign(
    url: str,
    key: VerifierKey,
    checkpoint: Checkpoint,
    prove: Callable[[int], list[bytes]],
    known_size: int = 0,
) -> Checkpoint:
    """Return `checkpoint` with a verified cosignature by `key` added.

    `url` is the witness's submission prefix. `prove(old)` returns the consistency proof from size
    `old`, and is called only for `0 < old < checkpoint.size`. `known_size` is the size that the
    witness is thought to hold; a wrong guess costs one more request.

    Raises:
        VerificationError: The witness has seen a longer or a different log.
        AccessDeniedError: The witness does not know this log or its key.
        UnavailableError: The witness is down or does not follow the protocol.
        InputError: `url` is not a URL, or `key` is not a witness's key.
    """
    if key.kind != COSIGNATURE:
        raise InputError(f"{key.name} is a log's key, not a witness's cosignature key")
    endpoint = url.rstrip("/").removesuffix("/add-checkpoint") + "/add-checkpoint"
    witness = f"the witness {key.name}"
    # An old size above the checkpoint's gets a bare 400, while 0 makes the witness state its own.
    old = known_size if 0 <= known_size <= checkpoint.size else 0
    for _ in range(MAX_ATTEMPTS):
        proof = prove(old) if 0 < old < checkpoint.size else []
        request = "\n".join([f"old {old}", *map(encode_base64, proof), "", str(checkpoint)])
        status, answer = post(endpoint, request.encode(), witness)
        if status == HTTPStatus.OK:
            return _with_cosignature(checkpoint, key, answer, witness)
        if status != HTTPStatus.CONFLICT:
            raise _refusal(status, checkpoint, old, witness)
        old = _size_to_retry_from(answer, checkpoint, old, witness)
    raise UnavailableError(f"{witness} still reported a conflict after {MAX_ATTEMPTS} attempts")


def _with_cosignature(checkpoint: Checkpoint, key: VerifierKey, answer: bytes, witness: str) -> Checkpoint:
    # The answer is checked alone, so that an earlier cosignature cannot stand in for a missing one.
    try:
        offered = Note(checkpoint.note.text).with_lines(answer.decode(errors="surrogateescape"))
        offered.verify(key)
    except VerificationError as error:
        raise UnavailableError(
            f"{witness} sent no valid cosignature ({error}); check its address and its key"
        ) from None
    line = next(line for line in offered.signatures if line.is_by(key))
    return replace(checkpoint, note=checkpoint.note.signed(key, line.value))


def _size_to_retry_from(answer: bytes, checkpoint: Checkpoint, old: int, witness: str) -> int:
    try:
        size = parse_decimal(answer.decode(errors="replace").removesuffix("\n"), "the size")
    except VerificationError:
        raise UnavailableError(f"{witness} reported a conflict without its size") from None
    if size > checkpoint.size:
        raise VerificationError(
            f"{witness} has cosigned {size} records but this checkpoint has {checkpoint.size}: "
            "the checkpoint is stale, or the log was cut or restored"
        )
    if size == old == checkpoint.size:
        raise VerificationError(f"{witness} has cosigned a different log of {size} records")
    return size


def _refusal(status: int, checkpoint: Checkpoint, old: int, witness: str) -> CenotaphError:
    match status:
        case HTTPStatus.UNPROCESSABLE_ENTITY:
            return VerificationError(f"this log does not extend the {old} records that {witness} cosigned")
        case HTTPStatus.NOT_FOUND:
            return AccessDeniedError(
                f"{witness} does not know this log; check its address, and ask its operator "
                f"to add the origin {checkpoint.origin} with the log's verifier key"
            )
        case HTTPStatus.FORBIDDEN:
            return AccessDeniedError(
                f"{witness} does not trust this log's key; ask its operator "
                f"to add the log's current verifier key for the origin {checkpoint.origin}"
            )
        case _:
            return UnavailableError(f"{witness} answered with HTTP status {status}")
