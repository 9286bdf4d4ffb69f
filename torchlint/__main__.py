"""The `torchlint` process."""

import atexit
import gc


def run() -> None:
    """Imports and the exit are a third of a short run, and both are faster without the garbage collector."""
    gc.disable()
    atexit.register(gc.freeze)
    from torchlint._cli import main

    main(prog_name="torchlint")


if __name__ == "__main__":
    run()
