"""PORT: a tf.data dispatcher and one worker, apart from the trainer as in real use."""

import sys

import tensorflow as tf

service = tf.data.experimental.service
dispatcher = service.DispatchServer(service.DispatcherConfig(port=int(sys.argv[1])))
worker = service.WorkerServer(service.WorkerConfig(f"127.0.0.1:{sys.argv[1]}"))
dispatcher.join()
