"""One replica group of a torchft job on the digits. Kill any at any time, and start it again.

    python examples/digits.py digits
    croupier master &
    torchft_lighthouse --bind 127.0.0.1:29510 --min_replicas 1 --join_timeout_ms 1000 &
    export TORCHFT_LIGHTHOUSE=http://127.0.0.1:29510
    torchrun --standalone examples/replica.py digits &    # once for each replica group

The survivors never restart, a newcomer heals from them, and each record is trained on once in each
pass. If all have died, they go on from the checkpoint.
"""
