"""Lanes whose agent is a coding tool, real or not."""

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit

# How the lane's prompts begin, after the first.
FAILED = "The last commit has failed its checks."
UNCHECKED = "The work cannot be checked"
CUT_SHORT = "The last turn was cut short."

CHECK = r"test -e fixed || { printf '\033[31mthe file is\033[0m missing\a\n'; exit 7; }"


def commits(name):
    """Return the words that make the model commit a file."""
    return f"RUN{{{{{commit(name)}}}}}"


class ToolLanes(Repo):
    def __init__(self, tool):
        super().__init__(tool.site, "repo")
        self.tool = tool
        self.model = tool.model

    def give(self, name, brief, *flags, args=None, trust=True):
        self.site.flag("brief.md").write_text(brief)
        options = "--repo", str(self.path), "--connector", self.tool.name, "--brief", "brief.md"
        args = self.tool.allowing if args is None else args
        return self.lane("add", name, *options, *["--trust-folder"] * trust, *flags, "--", *args)

    def shows(self, name, words):
        """Wait until the board says these words of the lane, and return the lane."""

        def showing():
            lane = self.row(name)
            return words in lane.get("blocker", "") and lane

        return until(showing, f"the board says {words!r}", PATIENCE_S)

    def answer(self, name, words, choice):
        """Answer the question that has these words, once it is on the board."""

        def asked():
            question = self.row(name).get("question", {})
            return words in question.get("text", "") and question["id"]

        question = until(asked, f"it asks about {words!r}", PATIENCE_S)
        self.site.cotal("answer", name, choice, "--question", question)

    def prompts(self):
        """Return the prompts of the only conversation."""
        (conversation,) = self.model.conversations()
        return conversation
