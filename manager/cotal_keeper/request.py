"""A `Request` checks the names in one frame from a client, and sends the answer."""

import re
from collections.abc import Callable, Iterable

from cotal.text import check_alias
from cotal_keeper.framing import encode_listing
from cotal_keeper.protocol import Frame, Refusal, Refused
from cotal_keeper.records import UID_PATTERN
from cotal_keeper.server import ClientConnection

_UID = re.compile(UID_PATTERN)


class Request:
    def __init__(self, client: ClientConnection, frame: Frame) -> None:
        self.client = client
        self.frame = frame

    @property
    def alias(self) -> str:
        return check_alias(self.frame["alias"])

    @property
    def uid(self) -> str:
        if not _UID.fullmatch(self.frame["uid"]):
            raise ValueError("a uid is 32 hexadecimal digits")
        return str(self.frame["uid"])

    def answer(self, **result: object) -> None:
        self.client.send({"id": self.frame.get("id"), "result": result})

    def answer_with_list(self, name: str, items: Iterable[Frame], **result: object) -> None:
        self.client.send_encoded(encode_listing(self.frame.get("id"), result, name, items))

    def refuse(self, refusal: Refused) -> None:
        error = {"code": refusal.code, "message": str(refusal)}
        self.client.send({"id": self.frame.get("id"), "error": error})

    def attempt(self, handle: Callable[[], None]) -> None:
        """Call `handle`, and answer any exception, which spares the client a time-out."""
        try:
            handle()
        except Refused as refusal:
            self.refuse(refusal)
        except Exception as error:
            self.refuse(Refused(Refusal.BAD_REQUEST, f"the keeper cannot do that: {error!r}"))
