"""The warnings that a process of this host runs other code than is installed."""

from cotal import build
from cotal.errors import Reason
from cotal.models.status import Problem, Status
from cotal_keeper.client import Hello


def of_manager(status: Status) -> list[Problem]:
    return _compare("manager", status.build or "the first release")


def of_keeper(hello: Hello) -> list[Problem]:
    if hello.build is None:
        message = "the keeper is of the first release, which has no standby"
        remedy = "`cotal upgrade` says what replacing it would cost"
        return [Problem(reason=Reason.OTHER_BUILD, message=message, remedy=remedy)]
    of_standby = _compare("standby", hello.standby_build) if hello.standby_build else []
    return [*_compare("keeper", hello.build), *of_standby]


def _compare(name: str, running: str) -> list[Problem]:
    installed = build.running()  # This command has only just been started from the installation.
    if running == installed:
        return []
    message = f"the {name} runs {running}, but {installed} is installed"
    return [Problem(reason=Reason.OTHER_BUILD, message=message, remedy="run `cotal upgrade`")]
