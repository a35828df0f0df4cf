"""What the benchmark knows about a game, and finding a game under any of its usual spellings."""

import math
import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Literal

from agents.errors import AgentError
from agents.userfiles import UserFunction

if TYPE_CHECKING:
    from gymnasium import Env
    from gymnasium.spaces import Box

    from agents.compound import Parts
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
"""These ALE games have a title that their ROM's name does not give."""
WAIT_FOR_FIRE = ("breakout", "donkey_kong", "yars_revenge")
"""After a lost life these stand still until FIRE is pressed, whatever the joystick does."""


@dataclass(frozen=True)
class Area:
    """An area is a rectangle of the native screen, with inclusive bounds."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    screen: tuple[int, int]

    def within(self, height: int, width: int) -> tuple[slice, slice]:
        """Return the rows and columns of a resized frame that lie wholly inside the rectangle."""

        def span(bounds: tuple[int, int], native: int, size: int) -> slice:
            first, last = bounds
            return slice(math.ceil(first * size / native), (last + 1) * size // native)

        return span(self.rows, self.screen[0], height), span(self.columns, self.screen[1], width)


@dataclass(frozen=True)
class Game:
    """Describes a game: how to build it, and how its background reference is made."""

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
    image: str = ""
    """The key of the image to explain, if a user's `Dict` observation has several."""
    observation_bytes: int = 0
    """The size of one of a user's observations. A run fills in this and the next."""
    channels_per_frame: int = 0
    """How many channels make one frame, or 0 if the game does not say."""
    spelling: str = field(default="", compare=False)
    """The name as the user typed it."""

    @property
    def title(self) -> str:
        """Return the game's name as reports show it."""
        if self.kind == "atari":
            return TITLES.get(self.rom) or self.rom.replace("_", " ").title()
        if self.kind == "mario":
            world, stage = self.stage
            return "Mario" if self.stage == (1, 1) else f"Mario {world}-{stage}"
        if self.kind == "toy":
            return "Toy"
        return self.name if isinstance(self.function, UserFunction) else str(self.function)

    @property
    def waits_for_fire(self) -> bool:
        """Return whether the game stands still after a lost life until FIRE is pressed."""
        return self.rom in WAIT_FOR_FIRE

    @property
    def identity(self) -> str:
        """Return what a stored test set knows the game by: its name, or its code's digest."""
        return self.function.digest if self.function else self.name

    def showing(self, image: str) -> "Game":
        """Return the game with that image of its `Dict` observations as its states."""
        return replace(self, image=image) if image and self.kind == "user" else self

    def make(self) -> "Env":
        """Return a new environment with uint8 (C,H,W) observations."""
        if self.kind == "atari":
            from agents.games.atari import Atari

            return Atari(self.rom)
        if self.kind == "mario":
            from agents.games.mario import Mario

            return Mario(*self.stage)
        if self.function:
            from agents.games.user import UserEnv

            return UserEnv(self.function(), str(self.function), WAIT_FOR_FIRE, self.image)
        from agents.games.toy import Lamps

        return Lamps()

    def actions(self, env: "Env") -> "int | Box | Parts":
        """Return how many actions `env` has, their space if continuous, or their parts."""
        from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

        from agents.compound import Parts

        space = env.action_space
        if isinstance(space, MultiDiscrete | MultiBinary):
            return Parts.of(space)
        return space if isinstance(space, Box) else int(space.n)  # type: ignore[attr-defined]

    def action_names(self, env: "Env") -> list[str]:
        """Return the names that `env` gives its discrete actions, or else their numbers."""
        count = int(env.action_space.n)  # type: ignore[attr-defined]
        if env.has_wrapper_attr("get_action_meanings"):
            names = list(env.get_wrapper_attr("get_action_meanings")())
            if len(names) == count:  # Otherwise a wrapper has changed the actions.
                return names
        return [str(action) for action in range(count)]


STUDY = ("mario", "enduro", "seaquest", "mspacman")
ATARI_SCREEN = (210, 160)
NES_SCREEN = (240, 256)

KNOWN = {
    game.name: game
    for game in (
        Game(
            "seaquest",
            "atari",
            rom="seaquest",
            play_area=Area((56, 187), (8, 159), ATARI_SCREEN),
            open_space=Area((56, 159), (8, 159), ATARI_SCREEN),
            gauge=Area((170, 174), (46, 115), ATARI_SCREEN),
        ),
        Game(
            "enduro",
            "atari",
            rom="enduro",
            play_area=Area((51, 154), (8, 159), ATARI_SCREEN),
            background="mode",
        ),
        Game(
            "mspacman",
            "atari",
            rom="ms_pacman",
            play_area=Area((0, 171), (0, 159), ATARI_SCREEN),
            background=32,
        ),
        Game("toy", "toy", background=0),
    )
}


def find_game(spec: str) -> Game:
    """Return the game that `spec` names: anything that `--env` takes, except `all`."""
    spec = spec.strip()
    if function := UserFunction.parse(spec):
        return Game(f"{function.path.stem}-{function.name}", "user", function=function)
    if spec not in KNOWN:
        from agents.games.registered import Registered

        if registered := Registered.parse(spec):
            return Game(registered.name, "user", function=registered)
    name = spec.rpartition(":")[2].lower()
    name = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d+$", "", name)
    if stage := re.fullmatch(r"(?:super)?[-_ ]?mario(?:[-_ ]?(\d+)[-_ ](\d+))?", name):
        return _mario(int(stage[1] or 1), int(stage[2] or 1))
    if stage := re.fullmatch(r"supermariobros(?:-(\d+)-(\d+))?", name):
        return _mario(int(stage[1] or 1), int(stage[2] or 1))
    name = re.sub(r"[-_. ]", "", name)
    if name in KNOWN:
        return replace(KNOWN[name], spelling=spec)

    from ale_py.roms import get_all_rom_ids

    roms = {rom.replace("_", ""): rom for rom in get_all_rom_ids()}
    if name in roms:
        return Game(name, "atari", rom=roms[name], spelling=spec)
    close = get_close_matches(name, [*KNOWN, "mario", *roms], n=1)
    cure = f"Did you mean {close[0]!r}?" if close else "The `list` command shows the games."
    if re.search(r"-v\d+$", spec):
        cure += f" If a package registers it with Gymnasium, write PACKAGE:{spec}."
    raise AgentError(f"Unknown game {spec!r}. {cure}")


def _mario(world: int, stage: int) -> Game:
    if not (1 <= world <= 8 and 1 <= stage <= 4):
        raise AgentError(
            f"Mario has no stage {world}-{stage}. Worlds run from 1 to 8 and stages from 1 to 4."
        )
    return Game(
        "mario" if (world, stage) == (1, 1) else f"mario-{world}-{stage}",
        "mario",
        stage=(world, stage),
        play_area=Area((31, 239), (0, 255), NES_SCREEN),
        background="mode",
        patience=50,
    )
