"""Describes one step of a program's file as gates of a circuit, by reading its syntax tree. Nothing is executed.

Every statement of the file must be understood, since any other could change what `run` returns. It knows the forms that
w2c emits, and `if` statements and arithmetic beside them. For the rest it raises UnmodelledError.
"""

import ast
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from w2c.discrete.extract.emit import CHECK_KNOWN
from w2c.discrete.proof.circuit import GateCircuit, UnmodelledError, Wire
from w2c.discrete.proof.lags import Lag, Window, lag_of, window_of
from w2c.expr.operators import OPERATORS
from w2c.expr.words import NO_WORD, Vocabulary

MOST_POWER = 8  # The highest whole exponent that is modelled.
_HELPERS = {
    ast.dump(ast.parse(text).body[0])
    for text in (CHECK_KNOWN, *(OPERATORS[op].helper or "" for op in ("sign", "argmax")))
}
_BUILT_IN = {"abs", "int", "len", "list", "max", "min", "range", "round", "sum", "ValueError"}
_ARITHMETIC = {ast.Add: "add", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv", ast.Mod: "mod"}
_ON_BITS = {ast.BitXor: "ne", ast.BitAnd: "min", ast.BitOr: "max"}
_COMPARISONS = {ast.GtE: "ge", ast.Gt: "gt", ast.LtE: "le", ast.Lt: "lt", ast.Eq: "eq", ast.NotEq: "ne"}


class Value(NamedTuple):
    """A wire, and whether it holds the code of a word. The constant 0 may be either, as it also stands for no word."""

    wire: Wire
    is_word: bool | None = False


def source_wires(circuit: GateCircuit, source: str, words: Vocabulary, inputs: int, side: Hashable) -> list[Wire]:
    """Add the file's `run` to `circuit`, as it behaves when it is given its inputs alone, and return its outputs.

    Args:
        circuit: The circuit.
        source: The text of the file.
        words: The words of each column.
        inputs: The number of inputs.
        side: Tells this file's variables from those of another in the same circuit.
    """
    try:
        return _Reader(circuit, words, side).read(ast.parse(source), inputs)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UnmodelledError("the form of the file") from None


def _unmodelled(node: ast.stmt | ast.expr) -> UnmodelledError:
    return UnmodelledError(f"line {node.lineno} of the program")


def _assigned(statements: Sequence[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


def _without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    return [line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))]


class _Reader:
    """Follows the statements of a file once, with a wire in place of each value."""

    def __init__(self, circuit: GateCircuit, words: Vocabulary, side: Hashable) -> None:
        self.circuit, self.words, self.side = circuit, words, side
        self.has_floats = False
        self.helpers: set[str] = set()
        self.tables: dict[str, Any] = {}
        self.inputs: dict[str, Value] = {}
        self.lists: set[str] = set()
        self.outputs: list[str] = []
        self.variables: dict[str, Value] = {}
        self.appended: dict[str, Value] = {}  # What each list has been given in this step.
        self.series: dict[str, Value] = {}  # The present value of each input, and of each list that always has one.
        self.conditions: list[Wire] = []  # What must hold for the present line to be reached.

    def read(self, module: ast.Module, inputs: int) -> list[Wire]:
        """Add a whole file to the circuit, and return the wires of its outputs. `run` must be one loop over `t`."""
        run = self._definitions(module)
        nodes = ast.walk(module)
        self.has_floats = any(isinstance(n, ast.Div) or isinstance(getattr(n, "value", 0), float) for n in nodes)
        steps = self._signature(run, inputs)
        match _without_docstring(run.body):
            case [*before, ast.For(ast.Name("t"), counted, body, []), ast.Return(ast.expr() as returned)]:
                pass
            case _:
                raise _unmodelled(run)
        parameters = {argument.arg for argument in run.args.args}
        fixed = {*_BUILT_IN, *self.helpers, *self.tables, "t"}
        starts = ["", "start, "] if len(run.args.defaults) == 2 else [""]
        if ast.unparse(counted) not in {f"range({start}{end})" for start in starts for end in steps}:
            raise _unmodelled(counted)
        if parameters & fixed or _assigned([*before, *body]) & (fixed | parameters):
            raise _unmodelled(run)
        for line in before:
            self._before_loop(line)
        carried = _assigned(body)
        if carried & self.lists:
            raise _unmodelled(run)
        self.outputs = self._returned(returned, carried)
        return self._loop(body, carried)

    def _definitions(self, module: ast.Module) -> ast.FunctionDef:
        """Note the helpers and tables of the file, and return `run`."""
        run = None
        for line in _without_docstring(module.body):
            taken = {*_BUILT_IN, "run", "sign", "argmax", "check_known"}
            match line:
                case ast.FunctionDef("run", decorator_list=[], returns=None) if run is None:
                    run = line
                case ast.FunctionDef(name) if ast.dump(line) in _HELPERS:
                    self.helpers.add(name)
                case ast.Assign([ast.Name(name)], ast.Dict() as table) if name not in taken:
                    self.tables[name] = ast.literal_eval(table)
                case _:
                    raise _unmodelled(line)
        if run is None:
            raise UnmodelledError("a file without `run`")
        return run

    def _signature(self, run: ast.FunctionDef, inputs: int) -> list[str]:
        """Note the inputs, and return the ways to write the number of steps."""
        names = [argument.arg for argument in run.args.args[: inputs or 1]]
        given = ", ".join(names)
        if len(names) < inputs or ast.unparse(run.args) not in (f"{given}, history=None{s}" for s in ("", ", start=0")):
            raise _unmodelled(run)
        for index, name in enumerate(names[:inputs]):
            self.series[name] = self.inputs[name] = Value(self.circuit.input(index), bool(self.words.of_input(index)))
        return [f"len({name})" for name in self.inputs] or names

    def _before_loop(self, line: ast.stmt) -> None:
        """Read a statement before the loop: a list of outputs, a variable's first value, or a check of the inputs."""
        match line:
            case ast.Assign([ast.Name(name)], value) if name not in self.lists and name not in self.variables:
                match value:
                    case ast.List([]) | ast.IfExp(
                        ast.Compare(ast.Name("history"), [ast.Is()], [ast.Constant(None)]), ast.List([])
                    ):
                        self.lists.add(name)
                    case ast.Call(ast.Name("len"), [ast.Name(empty)], []) if empty in self.lists:
                        self.variables[name] = self._literal(0)
                    case _:
                        self.variables[name] = self._literal(ast.literal_eval(value))
            case ast.Expr(
                ast.Call(ast.Name("check_known"), [ast.Constant(), ast.Name(name), ast.List() as known], [])
            ) if "check_known" in self.helpers and name in self.inputs:
                self._require(self._among(ast.literal_eval(known), [self.inputs[name]], False))
            case _:
                raise _unmodelled(line)

    def _returned(self, returned: ast.expr, carried: set[str]) -> list[str]:
        """Return the names of the lists that `run` returns. `carried` are the variables that the loop assigns."""
        names = []
        for part in returned.elts if isinstance(returned, ast.Tuple) and len(returned.elts) > 1 else [returned]:
            match part:
                case ast.Name(name):
                    pass
                case ast.Subscript(ast.Name(name), ast.Slice(ast.Name(known), None, None)) if (
                    known not in carried and self.variables.get(known) == self._literal(0)
                ):
                    pass
                case _:
                    raise _unmodelled(returned)
            if name not in self.lists or name in names:
                raise _unmodelled(returned)
            names.append(name)
        return names

    def _loop(self, body: list[ast.stmt], carried: set[str]) -> list[Wire]:
        """Read the loop's body, with a memory for each variable that is `carried` to the next step."""
        circuit, memories = self.circuit, dict[str, Wire]()
        for name in sorted(carried & set(self.variables)):
            start = circuit.gates[self._as_number(self.variables[name])]
            if start.op != "int":
                raise UnmodelledError(f"the start of {name}, which is no whole number")
            memories[name] = circuit.memory((self.side, name), start.value)
            self.variables[name] = Value(memories[name])
        self._block(body)
        for name, memory in memories.items():
            circuit.following[memory] = self._as_number(self.variables[name])
        for index, name in enumerate(self.outputs):
            if name not in self.appended or self.appended[name].is_word not in (
                None,
                bool(self.words.of_output(index)),
            ):
                raise UnmodelledError(f"the values of {name}")
        return [self.appended[name].wire for name in self.outputs]

    def _block(self, body: list[ast.stmt]) -> None:
        """Read statements in order, and update the variables and the appended outputs."""
        for line in body:
            match line:
                case ast.Pass():
                    pass
                case ast.Assign([ast.Name(name)], value):
                    self.variables[name] = self._value(value)
                case ast.AugAssign(ast.Name(name) as target, op, value):
                    self.variables[name] = self._value(ast.copy_location(ast.BinOp(target, op, value), line))
                case ast.Assign(
                    [ast.Tuple([ast.Name(first), ast.Name(second)])],
                    ast.Subscript(ast.Subscript(ast.Name(table), state), symbol),
                ) if table in self.tables:
                    self.variables[first], self.variables[second] = self._move(self.tables[table], state, symbol)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [value], [])) if (
                    name in self.lists and name not in self.appended
                ):
                    self.appended[name] = self._value(value)
                    if not self.conditions:
                        self.series[name] = self.appended[name]
                case ast.If():
                    self._branch(line)
                case _:
                    raise _unmodelled(line)

    def _branch(self, line: ast.If) -> None:
        """Read both sides of an `if`, and join their variables by its condition."""
        test, ends = self._number(line.test), []
        variables, appended = self.variables, self.appended
        for condition, body in ((test, line.body), (self.circuit.negation(test), line.orelse)):
            self.variables, self.appended = dict(variables), dict(appended)
            with self._given(condition):
                self._block(body)
            ends.append((self.variables, self.appended))
        if ends[0][1].keys() != ends[1][1].keys():
            raise _unmodelled(line)
        self.variables, self.appended = (
            {name: self._either(test, yes[name], no[name]) for name in yes if name in no}
            for yes, no in zip(*ends, strict=True)
        )

    @contextmanager
    def _given(self, condition: Wire) -> Iterator[None]:
        self.conditions.append(condition)
        yield
        self.conditions.pop()

    def _require(self, holds: Wire) -> None:
        """Note that Python raises an error here, or does something else than the gates, unless `holds` is true."""
        self.circuit.faults.append(self.circuit.fold("and", [*self.conditions, self.circuit.negation(holds)]))

    def _either(self, test: Wire, yes: Value, no: Value) -> Value:
        if yes == no:
            return yes
        return Value(self.circuit.apply("where", test, yes.wire, no.wire), _common_kind([yes, no]))

    def _literal(self, value: object) -> Value:
        if isinstance(value, str):
            others = self.circuit.other_words
            return Value(
                self.circuit.number(self.words.codes.get(value) or others.setdefault(value, ~len(others))), True
            )
        if not isinstance(value, int | float):
            raise UnmodelledError(f"the value {value!r:.40}")
        return Value(self.circuit.number(value), None if isinstance(value, int) and value == NO_WORD else False)

    def _as_number(self, value: Value) -> Wire:
        if value.is_word:
            raise UnmodelledError("arithmetic on a word")
        return value.wire

    def _number(self, node: ast.expr) -> Wire:
        return self._as_number(self._value(node))

    def _value(self, node: ast.expr) -> Value:
        """Return the value of an expression at this step."""
        circuit = self.circuit
        if lag := lag_of(node):
            return self._lagged(lag, node)
        match node:
            case ast.Constant(value):
                return self._literal(value)
            case ast.Name("t"):
                return Value(circuit.step_number())
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Subscript(ast.Name(name), ast.Name("t")) if name in self.series:
                return self.series[name]
            case ast.IfExp(test, yes, no):
                holds = circuit.has_reached(1) if ast.unparse(test) == "t" else self._number(test)
                with self._given(holds):
                    first = self._value(yes)
                with self._given(circuit.negation(holds)):
                    return self._either(holds, first, self._value(no))
            case ast.Call(ast.Attribute(ast.Dict() as table, "get"), [key, default], []):
                return self._looked_up(ast.literal_eval(table), key, ast.literal_eval(default))
            case ast.Call(ast.Name(name), args, []):
                return Value(self._call(name, args, node))
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return Value(circuit.fold("and", (self._compared(*pair) for pair in pairs)))
            case ast.BoolOp(op, operands):
                *others, result = map(self._number, operands)
                for other in reversed(others):  # Python gives the operand that decides, which need not be 0 or 1.
                    result = circuit.apply(
                        "where", other, *((result, other) if isinstance(op, ast.And) else (other, result))
                    )
                return Value(result)
            case ast.UnaryOp(ast.Not(), operand):
                return Value(circuit.negation(self._number(operand)))
            case ast.UnaryOp(ast.USub(), operand):
                return Value(circuit.apply("mul", circuit.number(-1), self._number(operand)))
            case ast.BinOp():
                result = self._arithmetic(node)
                if self.has_floats:  # A float can overflow and raise an error, even where no output reads it.
                    circuit.faults.append(circuit.apply("mul", circuit.number(0), result))
                return Value(result)
        raise _unmodelled(node)

    def _lagged(self, lag: Lag, node: ast.expr) -> Value:
        if lag.from_end and lag.series in self.outputs and lag.series not in self.appended:
            index = self.outputs.index(lag.series)
            earlier = self.circuit.delayed(self.circuit.last_output(index), lag.steps - 1)
            return Value(earlier, bool(self.words.of_output(index)))
        if lag.from_end or lag.series not in self.series:
            raise _unmodelled(node)
        present = self.series[lag.series]
        return Value(self.circuit.delayed(present.wire, lag.steps), present.is_word)

    def _arithmetic(self, node: ast.BinOp) -> Wire:
        """Return the wire of a binary operation. A divisor must not be 0."""
        circuit, left, right = self.circuit, self._number(node.left), self._number(node.right)
        kind, constant = type(node.op), circuit.gates[right]
        if kind is ast.Sub:
            return circuit.apply("add", left, circuit.apply("mul", circuit.number(-1), right))
        if kind is ast.Pow and not self.has_floats and constant.op == "int" and 1 <= constant.value <= MOST_POWER:
            return circuit.fold("mul", [left] * constant.value)
        if kind in _ON_BITS and not self.has_floats:
            self._require(circuit.is_among([(0, 0), (0, 1), (1, 0), (1, 1)], [left, right]))
            return circuit.apply(_ON_BITS[kind], left, right)
        if kind not in _ARITHMETIC:
            raise _unmodelled(node)
        if kind in (ast.Div, ast.FloorDiv, ast.Mod) and not (constant.op in ("int", "float") and constant.value):
            self._require(right)
        return circuit.apply(_ARITHMETIC[kind], left, right)

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Wire:
        match left, op, right:
            case ast.Name("t"), ast.GtE(), ast.Constant(int(step)) if step >= 0:
                return self.circuit.has_reached(step)
            case _, ast.In() | ast.NotIn(), ast.Set() | ast.Tuple() | ast.List():
                among = self._among(ast.literal_eval(right), self._parts(left), isinstance(left, ast.Tuple))
                return among if isinstance(op, ast.In) else self.circuit.negation(among)
        sides = [self._value(left), self._value(right)]
        if type(op) not in _COMPARISONS or (_common_kind(sides) and not isinstance(op, ast.Eq | ast.NotEq)):
            raise _unmodelled(left)
        return self.circuit.apply(_COMPARISONS[type(op)], sides[0].wire, sides[1].wire)

    def _call(self, name: str, args: list[ast.expr], node: ast.expr) -> Wire:
        """Return the wire of a call to a built-in function, or to one of the helpers that w2c emits."""
        circuit = self.circuit
        match name, args:
            case "sum", [series] if window := window_of(series):
                if self.has_floats and window.series not in self.inputs:  # `sum` rounds floats otherwise than `+`.
                    raise _unmodelled(node)
                return circuit.fold("add", self._window(window, node, padded=True))
            case "max" | "min", [series] if window := window_of(series):
                return circuit.fold(name, self._window(window, node, padded=False))
            case "max" | "min", [first, ast.Starred(series)] if window := window_of(series):
                return circuit.fold(name, [self._number(first), *self._window(window, node, padded=False)])
            case "max" | "min", [_, _, *_]:
                return circuit.fold(name, map(self._number, args))
            case "abs" | "round", [value]:
                return circuit.apply(name, self._number(value))
            case "int", [value]:
                wire = self._number(value)
                self._require(circuit.apply("eq", wire, circuit.apply("round", wire)))
                return circuit.apply("round", wire)
            case ("sign", [_]) | ("argmax", [_, *_]) if name in self.helpers:
                return circuit.apply(name, *map(self._number, args))
        raise _unmodelled(node)

    def _window(self, window: Window, node: ast.expr, padded: bool) -> list[Wire]:
        """Return a window's values, oldest first. One from before the start is 0, or else repeats the present one."""
        if window.series not in self.series:
            raise _unmodelled(node)
        circuit, present = self.circuit, self._as_number(self.series[window.series])
        earlier = [(steps, circuit.delayed(present, steps)) for steps in range(window.reach, 0, -1)]
        known = (w if padded else circuit.apply("where", circuit.has_reached(n), w, present) for n, w in earlier)
        return [*known, present]

    def _parts(self, key: ast.expr) -> list[Value]:
        return [self._value(part) for part in (key.elts if isinstance(key, ast.Tuple) else [key])]

    def _key(self, key: object, parts: Sequence[Value], is_tuple: bool) -> tuple[float, ...]:
        """Return a table's key as numbers, if it is of the same form as the `parts` that are looked up."""
        if isinstance(key, tuple) != is_tuple:
            raise UnmodelledError(f"the key {key!r:.40}")
        values = [self._literal(part) for part in (key if isinstance(key, tuple) else (key,))]
        for pair in zip(values, parts, strict=True):
            _common_kind(pair)
        return tuple(self.circuit.gates[value.wire].value for value in values)

    def _among(self, members: Any, parts: Sequence[Value], is_tuple: bool) -> Wire:
        keys = [self._key(member, parts, is_tuple) for member in members]
        return self.circuit.is_among(keys, [part.wire for part in parts])

    def _table(self, entries: dict[tuple[float, ...], Any], default: Any, parts: Sequence[Value]) -> Value:
        values = {key: self._literal(value) for key, value in entries.items()}
        numbers = {key: self.circuit.gates[value.wire].value for key, value in values.items()}
        other = self._literal(default)
        wire = self.circuit.look_up(numbers, self.circuit.gates[other.wire].value, [part.wire for part in parts])
        return Value(wire, _common_kind([other, *values.values()]))

    def _looked_up(self, table: dict[Any, Any], key: ast.expr, default: Any) -> Value:
        parts, is_tuple = self._parts(key), isinstance(key, ast.Tuple)
        return self._table({self._key(own, parts, is_tuple): value for own, value in table.items()}, default, parts)

    def _move(self, machine: dict[Any, Any], state: ast.expr, symbol: ast.expr) -> tuple[Value, Value]:
        """Return the next state and the answer that a machine's table gives."""
        now, parts, is_tuple = self._value(state), self._parts(symbol), isinstance(symbol, ast.Tuple)
        if not all(isinstance(row, dict) for row in machine.values()):
            raise _unmodelled(state)
        moves = {
            (*self._key(number, [now], False), *self._key(own, parts, is_tuple)): move
            for number, row in machine.items()
            for own, move in row.items()
        }
        if not all(isinstance(move, tuple) and len(move) == 2 for move in moves.values()):
            raise _unmodelled(state)
        self._require(self.circuit.is_among(moves, [part.wire for part in (now, *parts)]))
        following, answer = (
            self._table({key: move[i] for key, move in moves.items()}, 0, [now, *parts]) for i in (0, 1)
        )
        return following, answer


def _common_kind(values: Sequence[Value]) -> bool | None:
    """Return whether all are words. A code must never meet a number, since Python tells the two apart."""
    kinds = {value.is_word for value in values} - {None}
    if len(kinds) > 1:
        raise UnmodelledError("a word beside a number")
    return kinds.pop() if kinds else None
