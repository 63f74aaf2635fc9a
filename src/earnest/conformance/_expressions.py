"""The grammar of expressions, by the kind of value that they have.

A rule is Python with holes, which `_generator` fills:

    $int        an expression of that kind; `$int<int1,str2>` may use those two new names
    &int        a variable of that kind, the same one throughout the rule, defined first if need be
    ~int        the same, but one that the rule may change
    #int1       a new name; spelled `^int1` once, it stays in scope after the statement

No rule depends on the order of a set, an address, the time or CPython's own wording of an error.
None multiplies two unbounded values, so that values stay small in loops.
"""


def _rules(text: str) -> tuple[str, ...]:
    return tuple(rule.strip() for line in text.strip().splitlines() for rule in line.split(" ;; "))


LITERALS = {
    "small": _rules("1 ;; 2 ;; 3"),
    "int": _rules("0 ;; 1 ;; 2 ;; 3 ;; 4 ;; 5 ;; 7 ;; 12 ;; 40 ;; 255 ;; 1_000 ;; -1 ;; -7 ;; -30"),
    "float": _rules("0.5 ;; 2.5 ;; 0.1 ;; 19.99 ;; -3.75 ;; 1e3 ;; 1234.5678 ;; 1e-7"),
    "bool": _rules("True ;; False"),
    "key": _rules("'a' ;; 'b' ;; 'id' ;; 'qty'"),
    "str": _rules("""
        'oak' ;; 'Lima' ;; 'red fox' ;; ' padded ' ;; 'a,b,c' ;; '' ;; 'item 42' ;; 'naïve café'
        "it's" ;; 'one\\ttwo'
    """),
    "ints": _rules("[$int, $int, $int] ;; [$int, $int] ;; [3, 1, 2] ;; [5, -2, 8, 5]"),
    "strs": _rules("[$str, $str] ;; ['pear', 'fig', 'apple']"),
    "pair": _rules("($key, $int)"),
    "pairs": _rules("[$pair, $pair] ;; [('b', 2), ('a', 9), ('c', 2)]"),
    "dict": _rules("{$key: $int} ;; {'a': $int, 'b': $int} ;; {'id': 7, 'qty': 3}"),
    "set": _rules("{$int, $int} ;; {1, 2, 3}"),
    "grid": _rules("[[$int, $int], [$int, $int]] ;; [[1, 2], [3, 4], [5, 6]]"),
    # Two items of any kind, and at least two: what unpacking takes apart.
    "two": _rules("""
        ($int, $int) ;; [$int, $int] ;; ($str, $int) ;; $pair ;; divmod($int, $small) ;; range(2)
        'e4' ;; 'xy' ;; f'{&int % 10}x' ;; 'k=v'.split('=') ;; {'a': $int, 'b': $int}
        map(abs, [$int, $int])
    """),
    "many": _rules("""
        [$int, $int, $int] ;; ($str, $int) ;; $ints + [$int, $int] ;; range(4)
        'a b c d'.split() ;; ($int, $int, $int, $int) ;; 'word'
    """),
    "any": _rules("""
        $int ;; $int ;; $int ;; $str ;; $str ;; $float ;; $bool ;; $ints ;; $ints ;; $strs
        $dict ;; $pair ;; $pairs ;; $grid ;; sorted($set) ;; None
    """),
}

EXPRESSIONS = {
    "int": _rules("""
        $int + $int ;; $int + $int ;; $int - $int ;; $int * $small ;; $int * ($int % 7) ;; -$int
        $int // $small ;; $int % 5 ;; $int // -2 ;; abs($int) ;; ($int % 9) ** 2
        $int & 15 ;; $int | $small ;; $int ^ $int ;; $int << $small ;; $int >> 1 ;; ~ $int
        2 ** 70 + $int ;; 10 ** 20 // 7 - $int ;; pow($int, 65537, 10 ** 9 + 7)
        math.factorial(25) + $int ;; math.gcd($int, $int) ;; math.comb(40, 20) ;; math.floor($float)
        $int.bit_length() ;; int($float) ;; int(str($int)) ;; int('ff', 16) ;; round($float)
        len($ints) ;; len($str) ;; len($dict) ;; len($set) ;; sum($ints) ;; sum($dict.values())
        max($int, $int) ;; min($ints, default=0) ;; max($int, $int, *$ints) ;; ord($key[0])
        $ints.count($int) ;; $str.find($key) ;; $dict.get($key, $int) ;; $pair[1] ;; $grid[0][-1]
        $int if $bool else $int ;; $int or $int ;; $int and $int ;; $bool + $int
        sum($int<int1> for #int1 in $ints) ;; next(iter($ints), $int)
        sum(#int1 + #int2 for #int1 in $ints for #int2 in range(2))
        next((#int1 for #int1 in $ints if $bool<int1>), -1)
        functools.reduce(lambda #int1, #int2: #int1 + $int<int2>, $ints, 0)
        &fn($int) ;; &fn($int) ;; &fn($int) ;; &fn($int) ;; &fn(*[$int]) ;; &fn(&fn($int))
        &options($int) ;; &options($int, step=$int) ;; &options($int, **{'step': $int})
        &variadic($int) ;; &variadic($int, $int, $int) ;; &variadic($int, *$ints)
        (lambda #int1: $int<int1>)($int) ;; (lambda #int1, #int2=$int: #int1 - #int2)($int)
        (lambda *#ints1: len(#ints1))($int, $int) ;; (&fn if $bool else abs)($int)
        &object.value ;; &object.value ;; &object.scaled($int) ;; &cls($int).scaled($int)
        getattr(&object, 'value') ;; sum(&generator($small)) ;; next(&generator($small))
        Counter($str)[$key] ;; bisect.bisect_left(sorted($ints), $int)
        (datetime.date(2024, 3, 1) - datetime.date(2023, 12, $small)).days
        operator.add($int, $int)
    """),
    "float": _rules("""
        $float + $float ;; $float - $int % 100 ;; $float * $small ;; $int % 1000 / 8
        $float / $small ;; $float // 2 ;; $float % 1.5 ;; -$float ;; abs($float) ;; 2 ** -$small
        round($float, 2) ;; float($int % 1000) ;; float('2.50') ;; max($float, $float)
        math.sqrt(abs($float)) ;; math.fsum([$float, $float]) ;; math.pi * $small
        statistics.mean([$float, $float]) ;; statistics.median([$float, $float, $float])
        float(Fraction($int % 100, 8) + Fraction(1, 3)) ;; abs(complex(3, 4))
    """),
    "bool": _rules("""
        $int < $int ;; $int > $int ;; $int >= $int ;; $int == $int ;; $int != $int
        $int < $int <= $int ;; $int % 2 == 0 ;; $str == $str ;; $str < $str ;; $float <= $float
        $ints == $ints ;; $pair < $pair ;; $set <= $set ;; $int in $ints ;; $int in $set
        $key in $dict ;; $key not in $str ;; $dict.get($key) is None ;; bool($any)
        not $bool ;; not $ints ;; $bool and $bool ;; $bool or $bool
        any($bool<int1> for #int1 in $ints) ;; all($bool<str1> for #str1 in $strs)
        isinstance($any, int) ;; isinstance($any, (str, list)) ;; type($any) is int
        isinstance(&object, &cls) ;; hasattr(&object, 'value') ;; callable(&fn)
        $str.startswith($key) ;; $str.isdigit() ;; math.isclose($float, $float)
        re.search('[0-9]+', $str) is not None
    """),
    "str": _rules("""
        $str + $str ;; $key * $small ;; $str[1:] ;; $str[::-1] ;; $str[:$small] ;; $pair[0]
        $str.upper() ;; $str.lower() ;; $str.strip() ;; $str.title() ;; $str.replace('a', $key)
        $str.zfill(6) ;; $str.center(9, '*') ;; $str.removeprefix($key) ;; $str.partition(' ')[0]
        $str.casefold() ;; $str.encode().decode() ;; $str.encode('utf-8').hex()
        ', '.join($strs) ;; '-'.join(str(#int1) for #int1 in $ints) ;; ' '.join(map(str, $ints))
        str($any) ;; repr($any) ;; hex($int) ;; format($float, '.1f') ;; chr(97 + $int % 26)
        type($any).__name__ ;; $str if $bool else $str ;; $str or $str ;; str(&object.value)
        f'{&str}: {&int}' ;; f'{&int + 1} of {len(&ints)}' ;; f'{&ints}' ;; f'{&float:.2f}'
        f'{&int:,}' ;; f'{&int:05d}' ;; f'{&str:>10}|' ;; f'{&float:{$small}.{$small}e}'
        f'{&float:.1%}' ;; f'{&str!r}' ;; f'got {&str!r:<12}.' ;; f'{&str=}' ;; f'{{{&int}}}'
        '%s has %d' % ($str, $int) ;; '%.2f' % $float ;; '{} and {}'.format($any, $any)
        '{n:>4}'.format(n=$int) ;; json.dumps($dict, sort_keys=True) ;; json.dumps($any)
        re.sub('[aeiou]', '_', $str) ;; re.sub('[a-z]+', lambda found: found.group(0).upper(), $str)
        max($strs, key=len, default='') ;; textwrap.shorten($str, 8, placeholder='.')
        string.ascii_lowercase[$int % 26] ;; str(Decimal('19.99') * ($int % 100))
        (datetime.date(2024, 2, 27) + datetime.timedelta(days=$int % 400)).isoformat()
        datetime.datetime(2024, $small, 9, 14, 30).strftime('%Y-%m-%d %H:%M')
    """),
    "ints": _rules("""
        $ints + $ints ;; [$int] * $small ;; $ints[1:] ;; $ints[::-1] ;; $ints[:-1] ;; $ints[::2]
        [*$ints, $int] ;; [$int, *range($small)] ;; list((*$ints, *$ints)) ;; $grid[0][:]
        list(range($small, 6)) ;; sorted($ints) ;; sorted($ints, reverse=True) ;; sorted($set)
        sorted($ints, key=lambda #int1: $int<int1>) ;; list(reversed($ints)) ;; $ints.copy()
        [$int<int1> for #int1 in $ints] ;; [$int<int1> for #int1 in range($small)]
        [#int1 for #int1 in $ints if $bool<int1>] ;; [len(#str1) for #str1 in $strs]
        [#int1 for #ints1 in $grid for #int1 in #ints1]
        [$int<int1,int2> for #int1, #int2 in zip($ints, $ints)]
        [$int<int1,str1> for #str1, #int1 in $pairs]
        [#int1 for #int1, *#ints1 in $grid]
        [#fn1(1) for #fn1 in [lambda #int1: #int1 + #int2 for #int2 in range(3)]]
        list(map(&fn, $ints)) ;; list(filter(lambda #int1: $bool<int1>, $ints))
        list($dict.values()) ;; list(&generator($small)) ;; [#int1 for #int1 in &generator($small)]
        list(itertools.accumulate($ints)) ;; list(itertools.chain($ints, $ints))
        list(itertools.islice(itertools.count($small), 3)) ;; heapq.nsmallest(2, $ints)
        list(deque($ints, maxlen=2)) ;; json.loads(json.dumps($ints)) ;; list(bytes([72, $small]))
    """),
    "strs": _rules("""
        $str.split() ;; $str.split(',') ;; list($key) ;; $strs + [$str] ;; sorted($strs)
        sorted($strs, key=len) ;; sorted($strs, key=str.lower) ;; list($dict.keys())
        [$str<str1> for #str1 in $strs] ;; [$str<int1> for #int1 in $ints]
        [#str1 for #str1 in $strs if $bool<str1>] ;; re.findall('[a-z]+', $str)
        [#str1 + #str2 for #str1, #str2 in ['ab', 'cd']]
        [f'{#int1}. {#str1}' for #int1, #str1 in enumerate($strs, start=1)]
    """),
    "pair": _rules("($str, $int) ;; tuple([$key, $int]) ;; max($pairs + [$pair])"),
    "pairs": _rules("""
        list($dict.items()) ;; list(zip($strs, $ints)) ;; sorted($pairs)
        sorted($pairs, key=lambda #pair1: (-#pair1[1], #pair1[0]))
        sorted($pairs, key=operator.itemgetter(1)) ;; Counter($strs).most_common(2)
        [(#str1, $int<str1>) for #str1 in $strs] ;; list(itertools.product('ab', [$int]))
        [(#str1, len(list(#any1))) for #str1, #any1 in itertools.groupby($strs)]
    """),
    "dict": _rules("""
        {**$dict, $key: $int} ;; {**$dict, **$dict} ;; {$key: $int, **$dict} ;; $dict | $dict
        dict($pairs) ;; dict(a=$int, b=$int) ;; dict($dict, qty=$int) ;; dict(zip($strs, $ints))
        {#str1: $int<str1> for #str1 in $strs} ;; dict.fromkeys($strs, 0) ;; dict(Counter($strs))
        {#str1: $int<int1> for #str1, #int1 in $dict.items() if $bool<int1>}
        copy.deepcopy($dict) ;; json.loads('{"a": 1, "b": 2}') ;; &keywords($int, b=$int)
        &keywords(first=$int, qty=$int) ;; &keywords($int, **$dict)
    """),
    "set": _rules("""
        set($ints) ;; $set | $set ;; $set & $set ;; $set - $set ;; $set.union($ints)
        {$int<int1> for #int1 in $ints} ;; {*$ints, $int} ;; set(frozenset($ints))
    """),
    "grid": _rules("""
        [[$int<int1,int2> for #int2 in range(2)] for #int1 in range($small)]
        [list(#any1) for #any1 in zip(*$grid)] ;; [[$int] * 2] + $grid ;; sorted($grid)
        [list(#any1) for #any1 in itertools.combinations([$int, $int, $int], 2)]
    """),
}

# Statements that raise, each with the built-in class that catches it.
FAULTS = (
    ("ZeroDivisionError", "print($int // 0)"),
    ("ZeroDivisionError", "print($float / 0)"),
    ("IndexError", "print($ints[99])"),
    ("IndexError", "[].pop()"),
    ("KeyError", "print($dict['missing'])"),
    ("KeyError", "$dict.pop('missing')"),
    ("ValueError", "int($key)"),
    ("ValueError", "#any1, #any2 = [$int, $int, $int]"),
    ("ValueError", "math.sqrt(-$small)"),
    ("ValueError", "json.loads($key)"),
    ("ValueError", "raise ValueError($str)"),
    ("RuntimeError", "raise RuntimeError"),
    ("TypeError", "print($str + $int)"),
    ("TypeError", "len($int)"),
    ("TypeError", "&fn($int, $int, $int, $int)"),
    ("TypeError", "&fn()"),
    ("AttributeError", "$ints.push($int)"),
    ("AttributeError", "print(&object.missing)"),
    ("NameError", "print(#any1)"),
    ("NameError", "print(&ints_2)"),
    ("NameError", "#int1 += 1"),
    ("AssertionError", "assert $int is None, $str"),
    ("StopIteration", "next(iter([]))"),
)

MODULES = (
    "asyncio", "bisect", "contextlib", "copy", "datetime", "functools", "heapq", "itertools",
    "json", "math", "operator", "re", "statistics", "string", "textwrap",
)  # fmt: skip

FROM_MODULES = {
    "Counter": "collections",
    "defaultdict": "collections",
    "deque": "collections",
    "namedtuple": "collections",
    "dataclass": "dataclasses",
    "Decimal": "decimal",
    "Enum": "enum",
    "Fraction": "fractions",
}
