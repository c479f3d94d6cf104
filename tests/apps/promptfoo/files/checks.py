def get_assert(output, context):
    return output == "fine" and context["vars"]["o"] == output


def graded(output, context):
    return {"pass_": True, "score": len(output) / 10, "reason": "by length", "named_scores": {"own": 0.25}}


def wanted(output, context):
    return "fin"


def get_transform(output, context):
    return output.upper()


def prompt(context):
    return f"Hi {{{{ who }}}} from {context['provider']['id']}"


def tests():
    return [{"vars": {"who": "Lu"}, "assert": [{"type": "contains", "value": "from echo"}]}]
