"""The process that `launch` keeps for its shards and merges."""

from typing import Any

from compressor.cli import main
from compressor.cluster import worker

if __name__ == "__main__":
    kept: dict[str, Any] = {}
    main.run_process(
        lambda: worker.serve(lambda words: main.invoke(main.program, "entropy-window", words, kept))
    )
