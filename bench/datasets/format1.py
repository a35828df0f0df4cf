"""Test sets of format 1 knew a user's game or agent by the bytes of one file."""

import copy
import hashlib
from typing import Any

from agents.policies.digests import agent_digest
from agents.userfiles import UserFunction
from bench.datasets.agent import AgentSpec
from bench.datasets.trace import Trace


def as_format_1_named_it(trace: Trace, agent: AgentSpec) -> Trace:
    """The same episodes, under the digests that format 1 gave their game and their agent."""
    names = {"game": agent.game.identity, "agent": agent.digest}
    if isinstance(agent.game.function, UserFunction):
        names["game"] = _file_digest(agent.game.function)
    if isinstance(agent.source, str) and (function := UserFunction.parse(agent.source)):
        policy: Any = copy.copy(agent.policy())
        policy.source = _file_digest(function)
        names["agent"] = agent_digest(policy)
    return trace.renamed(**names)


def _file_digest(function: UserFunction) -> str:
    lines = function.path.read_bytes().splitlines()
    return hashlib.sha256(b"\n".join([function.name.encode(), *lines])).hexdigest()
