"""A `Request` checks the names in one frame from a client, and sends the answer."""

import re
from dataclasses import dataclass

from cotal.text import check_alias
from cotal_keeper.protocol import Frame
from cotal_keeper.records import UID_PATTERN
from cotal_keeper.server import ClientConnection


@dataclass(frozen=True, eq=False)
class Request:
    client: ClientConnection
    frame: Frame

    @property
    def alias(self) -> str:
        return check_alias(self.frame["alias"])

    @property
    def uid(self) -> str:
        if not re.fullmatch(UID_PATTERN, self.frame["uid"]):
            raise ValueError("a uid is 32 hexadecimal digits")
        return str(self.frame["uid"])

    def answer(self, **result: object) -> None:
        self.client.send({"id": self.frame.get("id"), "result": result})

    def refuse(self, code: str, message: str) -> None:
        self.client.send({"id": self.frame.get("id"), "error": {"code": code, "message": message}})
