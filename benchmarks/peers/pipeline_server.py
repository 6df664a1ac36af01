"""A FastAPI server around the Transformers pipeline. Its arguments are a model and a text file.

It is as fast as that design allows. One thread runs the model on all the waiting headlines, sorted
by length. It first times each batch size, in bfloat16 too if the CPU has it, on the file's lines.
"""

import asyncio
import json
import socket
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import pipeline

BATCH_SIZES = (8, 16, 32)
LABEL_COUNT = 10


class Headline(BaseModel):
    """A request, or one element of it."""

    title: str


def label_texts(classify, texts: list[str], batch_size: int) -> list[dict]:
    """Return the pipeline's prediction for each of `texts`, which it scores by length."""
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    predictions = classify([texts[index].lower() for index in order], batch_size=batch_size)
    return [prediction for _, prediction in sorted(zip(order, predictions, strict=True))]


def load_fastest_pipeline(model: str, texts: list[str]):
    """Return the pipeline and the batch size that label `texts` fastest."""
    has_bfloat16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    timings = []
    for dtype in (torch.float32, torch.bfloat16)[: 1 + has_bfloat16]:
        options = {"device": "cpu", "dtype": dtype, "model_kwargs": {"num_labels": LABEL_COUNT}}
        classify = pipeline("text-classification", model, **options)
        label_texts(classify, texts[:8], 8)
        for batch_size in BATCH_SIZES:
            start_time = time.perf_counter()
            label_texts(classify, texts, batch_size)
            timings.append((time.perf_counter() - start_time, classify, batch_size))
    return min(timings, key=lambda timing: timing[0])[1:]


def create_app(classify, batch_size: int) -> FastAPI:
    """Return the application, which batches across requests."""
    queue: asyncio.Queue = asyncio.Queue()

    async def run_model() -> None:
        while True:
            waiting = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
            texts = [text for text, _ in waiting]
            predictions = await asyncio.to_thread(label_texts, classify, texts, batch_size)
            for (_, future), prediction in zip(waiting, predictions, strict=True):
                future.set_result(prediction)

    @asynccontextmanager
    async def run_tasks(_: FastAPI):
        task = asyncio.create_task(run_model())
        yield
        task.cancel()

    app = FastAPI(lifespan=run_tasks)

    @app.get("/readyz")
    async def get_settings() -> dict:
        return {"batch_size": batch_size, "dtype": str(classify.model.dtype)}

    @app.post("/classify")
    async def classify_headlines(request: Headline | list[Headline]) -> dict | list[dict]:
        headlines = request if isinstance(request, list) else [request]
        futures = [asyncio.Future() for _ in headlines]
        for headline, future in zip(headlines, futures, strict=True):
            queue.put_nowait((headline.title, future))
        predictions = await asyncio.gather(*futures)
        return predictions if isinstance(request, list) else predictions[0]

    return app


def main() -> None:
    """Serve on a free loopback port, and log the port as a Slugline service does."""
    model, tuning_file = sys.argv[-2:]
    app = create_app(*load_fastest_pipeline(model, Path(tuning_file).read_text().splitlines()))
    listener = socket.create_server(("127.0.0.1", 0))
    event = {"event": "Started", "http_port": listener.getsockname()[1]}
    print(f"\n{json.dumps(event)}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


if __name__ == "__main__":
    main()
