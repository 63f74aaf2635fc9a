"""The grammar of functions and classes. All rules of one kind are used in the same way."""

from earnest.conformance._statements import paragraphs

DEFINITIONS = {
    # f(int) -> int
    "fn": paragraphs("""
        def ^fn1(#int1):
            return $int<int1>

        def ^fn1(#int1: int) -> int:
            '''Work out one value.'''
            $body<int1>
            return $int<int1>

        def ^fn1(#int1):
            if $bool<int1>:
                return $int<int1>
            return $int<int1>

        def ^fn1(#int1, /):
            return #int1 + $int

        def ^fn1(#int1, #int2=$int):
            return #int2 - $int<int1>

        def ^fn1(#int1, #ints1=[]):
            #ints1.append(#int1)
            return len(#ints1)

        def ^fn1(#int1, #int2=3):
            return #int1 if #int2 == 0 else #fn1($int<int1>, #int2 - 1)

        def ^fn1(#int1):
            try:
                return 100 // #int1
            except ZeroDivisionError:
                return $int
            finally:
                $body<int1>

        def ^fn1(#int1):
            try:
                return $int<int1>
            except Exception:
                return -1

        ^fn1 = lambda #int1: $int<int1>

        ^fn1 = functools.partial(&options, step=$int)

        def #fn2(#int1):
            def #fn3(#int2):
                return #int1 + $int<int2>
            return #fn3
        ^fn1 = #fn2($int)

        def #fn2():
            #int1 = $int
            def #fn3(#int2):
                nonlocal #int1
                #int1 += #int2
                return #int1
            return #fn3
        ^fn1 = #fn2()

        @&decorator
        def ^fn1(#int1):
            return $int<int1>

        @functools.lru_cache(maxsize=None)
        def ^fn1(#int1):
            print('computing', #int1)
            return $int<int1>
        #fn1(1), #fn1(1)
    """),
    # f(int, step=int) -> int
    "options": paragraphs("""
        def ^options1(#int1, step=$int):
            return step + $int<int1>

        def ^options1(#int1, *, step=$int):
            return step + $int<int1>

        def ^options1(#int1, **#dict1):
            return #dict1.get('step', 1) + $int<int1>
    """),
    # f(int, ...) -> int
    "variadic": paragraphs("""
        def ^variadic1(*#ints1):
            return sum(#ints1) + $int

        def ^variadic1(#int1, *#ints1):
            return len(#ints1) + $int<int1>
    """),
    # f(first, **ints) -> dict
    "keywords": paragraphs("""
        def ^keywords1(first, **#dict1):
            return #dict1

        def ^keywords1(first, **#dict1):
            return dict(#dict1, total=first + $int<dict1>)
    """),
    # f(small int) -> an iterator of at least one int
    "generator": paragraphs("""
        def ^generator1(#int1):
            for #int2 in range(#int1):
                yield $int<int1,int2>

        def ^generator1(#int1):
            yield #int1
            $body<int1>
            yield from $ints<int1>

        def ^generator1(#int1):
            return ($int<int1,int2> for #int2 in range(#int1))

        class ^generator1:
            def __init__(self, left):
                self.left = left
            def __iter__(self):
                return self
            def __next__(self):
                if self.left == 0:
                    raise StopIteration
                self.left -= 1
                return self.left
    """),
    "decorator": paragraphs("""
        def ^decorator1(#fn1):
            def #fn2(#int1):
                return #fn1(#int1) + $small
            return #fn2

        def ^decorator1(#fn1):
            @functools.wraps(#fn1)
            def #fn2(*args, **kwargs):
                print('called with', args)
                return #fn1(*args, **kwargs)
            return #fn2
    """),
    # C(int), with the attribute `value` and the method `scaled(int) -> int`
    "cls": paragraphs("""
        class ^cls1:
            def __init__(self, #int1):
                self.value = $int<int1>
            def scaled(self, #int2):
                return self.value + $int<int2>

        class ^cls1:
            rate = $small
            def __init__(self, value):
                self.value = value
            def scaled(self, #int1):
                $body<int1>
                return self.value * self.rate

        class ^cls1(&cls):
            def __init__(self, #int1):
                super().__init__($int<int1>)
            def scaled(self, #int2):
                return super().scaled(#int2) + $int

        class ^cls1:
            def __init__(self, value):
                self._value = value
            @property
            def value(self):
                return self._value
            @value.setter
            def value(self, #int1):
                self._value = $int<int1>
            @staticmethod
            def scaled(#int2):
                return $int<int2>

        class ^cls1:
            base = $int
            limit = base + 1
            def __init__(self, value):
                self.value = value
            @classmethod
            def scaled(cls, #int1):
                return cls.limit + $int<int1>

        @dataclass
        class ^cls1:
            value: int
            label: str = $str
            def scaled(self, #int1):
                return self.value - $int<int1>
    """),
    "object": ("^object1 = &cls($int)",),
    # E(str)
    "error": paragraphs("""
        class ^error1(Exception):
            pass

        class ^error1(ValueError):
            def __init__(self, reason):
                super().__init__('bad input: ' + reason)

        ^error1 = RuntimeError
    """),
    # with M(int) as int
    "manager": paragraphs("""
        class ^manager1:
            def __init__(self, value):
                self.value = value
            def __enter__(self):
                print('enter')
                return self.value
            def __exit__(self, kind, error, traceback):
                print('exit', kind is None)
                return $bool

        @contextlib.contextmanager
        def ^manager1(#int1):
            try:
                yield $int<int1>
            finally:
                print('closed')
    """),
}
