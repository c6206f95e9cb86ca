"""One bounded POST to an outside service, such as a witness or a timestamp authority."""

from collections.abc import Mapping

import requests

from cenotaph.errors import InputError, UnavailableError

TIMEOUT_SECONDS = 10.0
# Room for 16 post-quantum signatures, which signed-note puts at nearly 5 kB each before base64.
MAX_RESPONSE_BYTES = 128 * 1024


def post(url: str, body: bytes, service: str, headers: Mapping[str, str] | None = None) -> tuple[int, bytes]:
    """Return the status and the answer. `service` is what errors call the other side."""
    # The text of a `requests` error quotes the URL, which may hold a secret, so none is passed on.
    try:
        with requests.post(
            url, body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as reply:
            answer = b""
            for chunk in reply.iter_content(8192):
                answer += chunk
                if len(answer) > MAX_RESPONSE_BYTES:
                    raise UnavailableError(f"{service} sent more than {MAX_RESPONSE_BYTES} bytes")
            return reply.status_code, answer
    except ValueError:
        raise InputError(f"the address of {service} must be an http:// or https:// URL") from None
    except requests.RequestException as error:
        raise UnavailableError(f"{service} did not answer ({type(error).__name__})") from None
