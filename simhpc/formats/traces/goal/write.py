"""Writing a trace in GOAL."""

from simhpc.program.trace import RECV, SEND, Trace


def goal_text(trace: Trace, comment: str) -> str:
    """Of a trace of seconds, messages and waits. A wait is a `calc 0` that requires its requests."""
    blocks = [f"num_ranks {trace.ranks}\n// {comment}\n"]
    for rank, (operations, dependencies) in enumerate(trace.linked().by_rank("kind", "amount", "peer", "tag", "cpu")):
        lines = [f"rank {rank} {{"]
        for label, (kind, amount, peer, tag, cpu) in enumerate(operations):
            on = f" cpu {cpu}" if cpu else ""
            if kind in (SEND, RECV):
                verb, way = ("send", "to") if kind == SEND else ("recv", "from")
                lines.append(f"l{label}: {verb} {amount:.0f}b {way} {peer} tag {tag}{on}")
            else:
                lines.append(f"l{label}: calc {amount * 1e9:.0f}{on}")
        for before, after, at_start in dependencies:
            lines.append(f"l{after} {'irequires' if at_start else 'requires'} l{before}")
        blocks.append("\n".join([*lines, "}\n"]))
    return "\n".join(blocks)
