def shaky(request):
    if request.item == "fails":
        raise ValueError("no reply")
    return f"It is {int(request.prompt.split()[2]) + 1000 * (request.item != 'wrong')}."
