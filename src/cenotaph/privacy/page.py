"""An erasure certificate as a page for people to read and print."""

from collections.abc import Mapping

from cenotaph.audit.certificate import Certificate
from cenotaph.privacy.documents import template


def render(certificate: Certificate, people: Mapping[int, object], addressee: str | None) -> str:
    """`people` gives the names of those who asked and approved, where they are still known."""

    def person(number: int) -> str:
        return name if isinstance(name := people.get(number), str) else f"person no. {number} (name erased)"

    trust, checkpoint = certificate.check()
    return template("certificate.html").render(
        it=certificate.statement,
        addressee=addressee,
        person=person,
        checkpoint=checkpoint,
        key=trust.verifier_key(checkpoint.size),
    )
