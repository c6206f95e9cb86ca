"""Whom a record is about. A wrong guess would put data beyond the reach of a forget, so nothing is guessed."""

from typing import Any

from cenotaph.errors import InputError

FIELDS = ("user_id", "user", "subject", "email")
_OPTIONS = "--subject-field PATH, --subject ID or --no-subject"


class Subjects:
    def __init__(self, field: str | None, subject: str | None, no_subject: bool) -> None:
        if (field is not None) + (subject is not None) + no_subject > 1:
            raise InputError(f"give only one of {_OPTIONS}")
        self.field = field
        self._subject, self._finding = subject, field is None
        self._fixed = subject is not None or no_subject

    def of(self, record: dict[str, Any]) -> str | tuple[str, ...] | None:
        if self._fixed:
            return self._subject
        if self._finding:
            self._find(record)
        assert self.field is not None
        value: Any = record
        for step in [self.field] if self.field in record else self.field.split("."):
            if not isinstance(value, dict) or step not in value:
                raise InputError(f"the record has no {self.field}")
            value = value[step]
        # A missing user is a gap in the data. Only a field made for the purpose can say "nobody".
        if value in (None, []) and self.field in ("subject", "subjects"):
            return None
        return tuple(map(self._identifier, value)) if value and isinstance(value, list) else self._identifier(value)

    def silent_on(self, record: dict[str, Any]) -> bool:
        """Whether neither the caller nor the record says whom it is about."""
        return self._finding and not self._fixed and record.keys().isdisjoint(FIELDS)

    def _find(self, record: dict[str, Any]) -> None:
        present = [field for field in FIELDS if field in record]
        if len(present) > 1:
            raise InputError(f"the subject could be in {' or '.join(present)}: choose one with --subject-field")
        if not present and self.field is None:
            raise InputError(f"the record has none of {', '.join(FIELDS)}: say whom it is about with {_OPTIONS}")
        self.field = self.field or present[0]

    def _identifier(self, value: object) -> str:
        if isinstance(value, dict):
            raise InputError(f"{self.field} is an object: name a field in it, as in --subject-field {self.field}.id")
        if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
            raise InputError(f"{self.field} must hold the subject's identifier, as text or a whole number")
        return str(value)
