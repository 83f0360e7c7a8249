FLAGS = {"durable_object_reset": "reset", "retryable": "retryable", "overloaded": "overloaded"}


async def failure(call):
    """The call's result, or else its error's message and flags, as "message (reset)"."""
    try:
        return {"returned": await call}
    except (NameError, AttributeError):
        raise
    except Exception as error:
        flags = [f" ({word})" for flag, word in FLAGS.items() if getattr(error, flag, False)]
        return str(error) + "".join(flags)
