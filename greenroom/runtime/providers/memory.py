"""How clients and providers hand over conversations to learn from, and refuse texts to embed."""

import re

from typing_extensions import TypedDict

# A message's content is a text or a list of parts. Chat Completions calls a part with text "text",
# and histories from the Responses API have the other two names.
TEXT_PARTS = ("text", "input_text", "output_text")
# These can have a `text` too, but it is a model's draft and not what it said.
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text")

# A server without a parser for reasoning leaves it in the content. Only its end is sure to be
# marked, since templates such as DeepSeek-R1's put the opening tag into the prompt.
_REASONING_TAG = "(?:think|thinking|thought|reasoning)"
REASONING_START = re.compile(rf"<{_REASONING_TAG}>|\[THINK\]")
REASONING_END = re.compile(rf"</{_REASONING_TAG}>|\[/THINK\]")

# The statuses with which an embedding endpoint can object to the texts themselves. DashScope
# answers 400 to more than ten, SiliconFlow 413 to more than 64, and llama.cpp 500 to a long one.
# Validators answer 422, firewalls that read the body 403, and TEI 424 when its model fails.
EMBEDDING_REFUSALS = (400, 403, 413, 422, 424, 500)


class MessageExtras(TypedDict, total=False):
    """What a client's history holds beside the text, since it keeps each answer as it came."""

    # OpenAI's own. Its SDK writes out those that are null, and adds `parsed`.
    tool_calls: object
    tool_call_id: object
    function_call: object
    refusal: object
    annotations: object
    audio: object
    parsed: object
    # Reasoning, as DeepSeek, vLLM, OpenRouter and LiteLLM name it.
    reasoning_content: object
    reasoning: object
    reasoning_details: object
    thinking_blocks: object
    # Gemini's signatures, Mistral's mark of a prefilled answer, and what gateways add.
    extra_content: object
    prefix: object
    cache_control: object
    images: object
    provider_specific_fields: object


def texts_in(content: object) -> list[str]:
    """What a message's content says, without its images, files and reasoning."""
    if not isinstance(content, list):
        return [content] if isinstance(content, str) else []
    parts = (part for part in content if isinstance(part, dict) and part.get("type") in TEXT_PARTS)
    return [part["text"] for part in parts if isinstance(part.get("text"), str)]
