"""An erasure certificate as a page for people to read and print."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from cenotaph.audit.certificate import Certificate


def render(certificate: Certificate, people: Mapping[int, object], addressee: str | None) -> str:
    """`people` gives the names of those who asked and approved, where they are still known."""
    templates = Environment(loader=PackageLoader("cenotaph.privacy"), autoescape=True, undefined=StrictUndefined)
    templates.filters["when"] = lambda time: f"{time.day} {time:%B %Y, %H:%M:%S} UTC"
    templates.filters["counted"] = lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}"
    templates.filters["person"] = lambda number: (
        name if isinstance(name := people.get(number), str) else f"person no. {number} (name erased)"
    )
    trust, checkpoint = certificate.check()
    return templates.get_template("certificate.html").render(
        it=certificate.statement,
        addressee=addressee,
        checkpoint=checkpoint,
        key=trust.verifier_key(checkpoint.size),
    )
