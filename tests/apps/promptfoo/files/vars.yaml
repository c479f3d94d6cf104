who: Kim
