"""What the benchmark knows about a game."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from agents.userfiles import UserFunction

if TYPE_CHECKING:
    from gymnasium import Env

    from agents.games.registered import Registered

TITLES = {
    "jamesbond": "James Bond",
    "montezuma_revenge": "Montezuma's Revenge",
    "ms_pacman": "Ms. Pac-Man",
    "pacman": "Pac-Man",
    "qbert": "Q*bert",
    "riverraid": "River Raid",
    "up_n_down": "Up'n Down",
    "wizard_of_wor": "Wizard of Wor",
    "yars_revenge": "Yars' Revenge",
}
"""Of the ALE games whose ROM's name does not give it."""
WAIT_FOR_FIRE = ("breakout", "donkey_kong", "yars_revenge")
"""After a lost life these stand still until FIRE is pressed, whatever the joystick does."""


@dataclass(frozen=True)
class Area:
    """A rectangle of the native screen, with inclusive bounds."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    screen: tuple[int, int]

    def within(self, height: int, width: int) -> tuple[slice, slice]:
        """The pixels of a resized frame that lie wholly inside the rectangle."""

        def span(bounds: tuple[int, int], native: int, size: int) -> slice:
            return slice(-(-bounds[0] * size // native), (bounds[1] + 1) * size // native)

        return span(self.rows, self.screen[0], height), span(self.columns, self.screen[1], width)


@dataclass(frozen=True)
class Game:
    """A game, and how its background reference is made."""

    name: str
    kind: Literal["atari", "mario", "toy", "user"]
    rom: str = ""
    stage: tuple[int, int] = (1, 1)
    function: "UserFunction | Registered | None" = None
    """Builds a user's game."""
    play_area: Area | None = None
    """The background replaces this part of the screen; None means all of it."""
    background: Literal["median", "mode"] | int = "median"
    """The median training frame, the state's most common grey, or one fixed grey."""
    open_space: Area | None = None
    """Where each row of the background is one grey. An agent that keeps to one spot would
    otherwise leave its ghost in the median."""
    gauge: Area | None = None
    """A bar that the background shows empty, as it is when the console is switched on."""
    patience: int = 1000
    """Steps without a positive reward after which a collected episode counts as stalled."""
    fingerprint: str = ""
    """A digest of how a user's game behaves, which a run fills in."""
    spelling: str = field(default="", compare=False)
    """The name as the user typed it."""

    @property
    def title(self) -> str:
        """The name for readers."""
        if self.kind == "atari":
            return TITLES.get(self.rom) or self.rom.replace("_", " ").title()
        if self.kind == "mario":
            return "Mario" if self.stage == (1, 1) else "Mario {}-{}".format(*self.stage)
        if self.kind == "toy":
            return "Toy"
        return self.name if isinstance(self.function, UserFunction) else str(self.function)

    @property
    def waits_for_fire(self) -> bool:
        return self.rom in WAIT_FOR_FIRE

    @property
    def identity(self) -> str:
        return self.function.digest if self.function else self.name

    def make(self) -> "Env":
        """A new environment with discrete actions and uint8 (C,H,W) observations."""
        if self.kind == "atari":
            from agents.games.atari import make_atari

            return make_atari(self.rom)
        if self.kind == "mario":
            from agents.games.mario import Mario

            return Mario(*self.stage)
        if self.function:
            from agents.games.user import UserEnv

            return UserEnv(self.function(), str(self.function))
        from agents.games.toy import Lamps

        return Lamps()

    def action_names(self, env: "Env") -> list[str]:
        """The names that `env` gives its actions, or else their numbers."""
        count = int(env.action_space.n)  # type: ignore[attr-defined]
        if env.has_wrapper_attr("get_action_meanings"):
            names = list(env.get_wrapper_attr("get_action_meanings")())
            if len(names) == count:  # Otherwise a wrapper has changed the actions.
                return names
        return [str(action) for action in range(count)]
