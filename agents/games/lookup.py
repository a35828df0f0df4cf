"""Finding a game under any of its usual spellings."""

import re
from dataclasses import replace
from difflib import get_close_matches

from agents.errors import AgentError
from agents.games.game import Area, Game
from agents.userfiles import UserFunction

STUDY = ("mario", "enduro", "seaquest", "mspacman")
ATARI_SCREEN, NES_SCREEN = (210, 160), (240, 256)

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
    """The game that `spec` names: anything that `--env` takes, except `all`."""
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
