"""The process that `launch` keeps for its shards and merges."""

from compressor.cli import main
from compressor.cluster import worker
from compressor.settings import Flags

if __name__ == "__main__":
    kept: Flags = {}
    main.run_process(
        lambda: worker.serve(lambda words: main.invoke(main.program, "entropy-window", words, kept))
    )
