"""FOLDER COUNT SIZE: writes the records that the readers are timed on."""

import json
import random
import sys
from pathlib import Path

import tensorflow as tf

FILES = 64

folder, count, size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
folder.mkdir()
generator = random.Random(0)
for file in range(FILES):
    with tf.io.TFRecordWriter(str(folder / f"{file:02}.tfrecord")) as writer:
        for number in range(file * count // FILES, (file + 1) * count // FILES):
            writer.write(number.to_bytes(8, "little") + generator.randbytes(size - 8))
print(json.dumps(count))
