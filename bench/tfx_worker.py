"""Runs one tfx-bsl job for bench/tfx.py, in a Python version for which tfx-bsl has a wheel.

It reads pickles from standard input: first `(job name, arguments)`, then requests. The reply to
None is the job's result, and the reply to a loop count is the elapsed time in seconds.
"""

import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from tfx_bsl.cc.tfx_bsl_extension import coders


def make_encode_job(record_batch):
    encoder = coders.RecordBatchToExamplesEncoder()
    return lambda: encoder.Encode(record_batch)


def make_decode_job(record_lists, serialized_schema, thread_count):
    state = threading.local()  # DecodeBatch releases the GIL, but a decoder is not thread-safe.

    def create_decoder():
        state.decoder = coders.ExamplesToRecordBatchDecoder(serialized_schema)

    def decode_batch(records):
        return state.decoder.DecodeBatch(records)

    pool = ThreadPoolExecutor(thread_count, initializer=create_decoder)
    return lambda: pa.Table.from_batches(pool.map(decode_batch, record_lists))


def measure_seconds(job, loop_count):
    start = time.perf_counter()
    for _ in range(loop_count):
        job()
    return time.perf_counter() - start


def serve_requests(requests, replies):
    bytes(32 * 2**20 - 2**16)  # Raises glibc's mmap threshold, as conftest.py does for tfcore.
    job_name, arguments = pickle.load(requests)
    job = {"encode": make_encode_job, "decode": make_decode_job}[job_name](*arguments)
    while requests.peek(1):
        loop_count = pickle.load(requests)
        pickle.dump(job() if loop_count is None else measure_seconds(job, loop_count), replies)
        replies.flush()


if __name__ == "__main__":
    serve_requests(sys.stdin.buffer, sys.stdout.buffer)
