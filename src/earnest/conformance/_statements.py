"""The grammar of statements, in the notation of `_expressions`, with these holes besides.

$block      statements; `$loop` is the same in a loop, and `$body` in a function
$fault      a statement that raises, and `$caught` the class that catches it
"""

import textwrap


def paragraphs(text: str) -> tuple[str, ...]:
    """One rule a paragraph."""
    return tuple(textwrap.dedent(text).strip().split("\n\n"))


def _lines(text: str) -> tuple[str, ...]:
    return tuple(textwrap.dedent(text).strip().splitlines())


PLAIN = _lines("""
    ^int1 = $int
    ^int1 = $int
    ^str1 = $str
    ^float1 = $float
    ^bool1 = $bool
    ^ints1 = $ints
    ^strs1 = $strs
    ^dict1 = $dict
    ^dict1 = $dict
    ^pairs1 = $pairs
    ^set1 = $set
    ^grid1 = $grid
    print($any)
    print($any)
    print($str, $any)
    ~int += $int
""")

SIMPLE = _lines("""
    ^any1, ^any2 = $two
    ^any1, ^any2 = $two
    (^any1, ^any2), ^int1 = $two, $int
    [^any1, ^any2] = $two
    [^str1, ^int1] = $pair
    ^any1, *^any2 = $many
    *^any1, ^any2 = $many
    ^any1, *^any2, ^any3 = $many
    ^int1, ^str1 = $int, $str
    ~int, ^int1 = $int, ~int
    ^int1 = ^int2 = $int
    ^int1: int = $int
    ^ints1: list[int] = $ints
    ^str1: str | None = $str
    ~int = $int
    ~int -= $int
    ~int *= $small
    ~int //= $small
    ~float /= $small
    ~str += $str
    ~ints += $ints
    ~ints += ($int, $int)
    ~ints.append($int)
    ~ints.extend($ints)
    ~ints.insert(0, $int)
    ~ints.sort(reverse=$bool)
    ~ints[1:2] = $ints
    ~grid[0][0] += $int
    ~dict[$key] = $int
    ~dict.update($dict)
    ~dict |= $dict
    ~dict.setdefault($key, $int)
    ^int1 = ~dict.pop($key, $int)
    ~set.add($int)
    ~set -= $set
    ~object.value += $int
    del ~ints[:1]
    print(*$ints)
    print(&fn($int), &fn($int))
    print(&object.scaled($int), &object.value)
    print($any, $any, sep=$key)
    print($any, end='!\\n')
    assert $bool or True, $str
""")

COMPOUND = paragraphs("""
    if $bool:
        $block

    if $bool:
        $block
    elif $bool:
        $block
    else:
        $block

    if (^int1 := $int) > $int:
        $block<int1>

    for #int1 in range($small):
        $loop<int1>

    for #int1 in $ints:
        if $bool<int1>:
            continue
        $loop<int1>

    for #int1, #str1 in enumerate($strs):
        $loop<int1,str1>

    for #str1, #int1 in $dict.items():
        $loop<int1,str1>

    for #any1, #any2 in [$two, $two]:
        print(#any2, #any1)

    for #int1, *#ints1 in $grid:
        $loop<int1,ints1>

    for [#str1, #int1] in $pairs:
        $loop<int1,str1>

    for #int1 in $ints:
        if $bool<int1>:
            break
    else:
        $block

    #int1 = $small
    while #int1 > 0:
        #int1 -= 1
        $loop<int1>

    #int1 = 0
    while True:
        #int1 += 1
        if #int1 > 3 or $bool<int1>:
            break
        $loop<int1>

    for #int1 in $ints:
        try:
            if $bool<int1>:
                continue
            $loop<int1>
        except Exception:
            print('skipped')

    ^ints1 = []
    for #int1 in $ints:
        #ints1.append($int<int1>)

    #any1 = defaultdict(list)
    for #str1, #int1 in $pairs:
        #any1[#str1].append($int<int1>)
    print(dict(#any1))

    try:
        $block
        $fault
    except $caught:
        $block

    try:
        $fault
    except (OSError, $caught) as #any1:
        print('failed', isinstance(#any1, $caught))
    finally:
        $block

    try:
        $block
    except ValueError:
        print('failed')
    else:
        $block

    try:
        try:
            $fault
        except $caught:
            $block
            raise
    except $caught:
        print('again')

    try:
        try:
            $fault
        except $caught as #any1:
            raise &error($str) from #any1
    except &error as #any2:
        print(#any2)

    try:
        raise &error($str)
    except &error as #any1:
        print(#any1, #any1.args)

    with &manager($int) as #int1:
        $block<int1>

    with &manager($int), &manager($int) as #int1:
        $block<int1>

    with contextlib.nullcontext($pair) as (#str1, #int1):
        $block<str1,int1>

    with contextlib.nullcontext($int) as #int1:
        $block<int1>

    with contextlib.suppress($caught):
        $fault

    match $any:
        case 0 | 1 | None:
            $block
        case int(#int1) if $bool<int1>:
            $block<int1>
        case str() as #str1:
            $block<str1>
        case _:
            $block

    match $many:
        case [#any1, #any2]:
            print(#any2)
        case [#any1, *#any2]:
            print(#any1, #any2)

    match $dict:
        case {'a': #int1, **#dict1}:
            $block<int1,dict1>
        case {}:
            $block

    match &object:
        case &cls(value=#int1):
            $block<int1>

    def #fn1(#int1):
        $body<int1>
    print(#fn1($int))

    ^int1 = $int
    def #fn1():
        global #int1
        #int1 = $int
    #fn1()

    class #cls1(Enum):
        LOW = 1
        HIGH = 2
    print(#cls1(1 + $int % 2).name, [#any1.value for #any1 in #cls1])

    #cls1 = namedtuple('Row', 'label size')
    print(#cls1($str, $int)._replace(size=$int))

    class #cls1:
        def __init__(self, items):
            self.items = list(items)
        def __len__(self):
            return len(self.items)
        def __getitem__(self, index):
            return self.items[index]
        def __add__(self, other):
            return #cls1(self.items + other.items)
        def __repr__(self):
            return f'Bag({self.items})'
    #any1 = #cls1($ints) + #cls1([$int])
    print(#any1, len(#any1), #any1[-1])

    async def #fn1(#int1):
        await asyncio.sleep(0)
        return $int<int1>
    ^int2 = asyncio.run(#fn1($int))
""")
