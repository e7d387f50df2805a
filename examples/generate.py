"""Answers a question with a language model from the hub.

Usage: python generate.py "Why is the sky blue?" --weights int4-g32. It needs the extra `llm`.
"""

import argparse

import tenon


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a question with a language model.")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-360M-Instruct",
        help="a hub name, a folder, a GGUF file or an artefact",
    )
    parser.add_argument("--weights", help="a format to round them to, such as int4-g32")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    arguments = parser.parse_args()

    model = tenon.LanguageModel(arguments.model, weights=arguments.weights)
    messages = [{"role": "user", "content": arguments.question}]
    for piece in model.chat(messages, max_tokens=arguments.tokens, top_p=0.95, seed=1):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
