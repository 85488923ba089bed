"""A decoding process: it reads batches of calls on standard input, and answers on standard output."""

import os
import pickle
from contextlib import suppress

from trainmend.datasets.images import decoding


def serve() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native decoders print their complaints
    with suppress(ImportError):  # the first call meets it again, and has it reported
        decoding.prepare()
    while requests.peek(1):
        calls = pickle.load(requests)
        answer: object
        try:
            answer = [getattr(decoding, name)(*arguments) for name, *arguments in calls]
        except Exception:  # a fault of ours or of the installation, for which no file is to blame
            import traceback

            answer = traceback.format_exc()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
    os._exit(0)  # the caller waits, and unloading NumPy takes a while
