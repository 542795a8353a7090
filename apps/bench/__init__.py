"""`raymr bench`: the same jobs on raymr and its peers, timed and checked against each other."""


def main(argv: list[str]) -> int:
    """Runs the benchmark. Gives 0 when done, 1 if answers differ or raymr failed, 2 on misuse."""
    from . import command

    return command.main(argv)
