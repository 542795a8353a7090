"""`raymr search`: a search engine whose index is built by raymr jobs."""


def main(argv: list[str]) -> int:
    """Runs the command."""
    from . import command

    return command.main(argv)
