"""Records for a user's code, and what became of them."""


def numbers(count):
    return [{"n": n} for n in range(count)]


def failures(result):
    return [(each["record"], each["code"], each["message"]) for each in result.errors]
