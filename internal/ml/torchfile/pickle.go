package torchfile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
)

const opProto = 0x80

// What a pickle builds. Lists and dicts are filled after they are memoised, so they are references.
type (
	tuple  []any
	list   struct{ items []any }
	dict   map[string]any
	global string
)

const (
	orderedDict      global = "collections.OrderedDict"
	rebuildTensor    global = "torch._utils._rebuild_tensor_v2"
	rebuildParameter global = "torch._utils._rebuild_parameter"
)

// machine runs the opcodes that protocols 2 to 5 use for plain data. After the first error its
// methods return harmless values, and the run stops at the end of the opcode.
type machine struct {
	program []byte
	records map[string]*zip.File
	stack   []any
	marks   []int
	memo    map[uint64]any
	err     error
}

func unpickle(program []byte, records map[string]*zip.File) (any, error) {
	m := &machine{program: program, records: records, memo: map[uint64]any{}}
	for m.err == nil {
		if op := byte(m.unsigned(1)); op != '.' {
			m.step(op)
		} else if root := m.pop(); m.err == nil {
			budget := MaxValues
			return export(root, 0, &budget)
		}
		if len(m.stack) > MaxValues || len(m.memo) > MaxValues {
			m.fail(errTooMany)
		}
	}
	return nil, fmt.Errorf("its pickle is refused: %w", m.err)
}

var (
	errTooMany = fmt.Errorf("it holds more than %d values", MaxValues)
	errTooDeep = fmt.Errorf("it is nested more than %d deep", MaxNesting)
	errStack   = errors.New("it is malformed")
)

func (m *machine) step(op byte) {
	switch op {
	case opProto:
		m.take(1)
	case 0x95: // FRAME
		m.take(8)
	case '(': // MARK
		if m.marks = append(m.marks, len(m.stack)); len(m.marks) > MaxNesting {
			m.fail(errTooDeep)
		}
	case 'N':
		m.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		m.push(op == 0x88)
	case 'K': // BININT1
		m.push(int64(m.unsigned(1)))
	case 'M': // BININT2
		m.push(int64(m.unsigned(2)))
	case 'J': // BININT
		m.push(m.signed(4))
	case 0x8a: // LONG1
		m.push(m.signed(m.unsigned(1)))
	case 'G': // BINFLOAT
		if raw := m.take(8); raw != nil {
			m.push(math.Float64frombits(binary.BigEndian.Uint64(raw)))
		}
	case 'X': // BINUNICODE
		m.push(string(m.take(m.unsigned(4))))
	case 0x8c: // SHORT_BINUNICODE
		m.push(string(m.take(m.unsigned(1))))
	case ')':
		m.push(tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		m.push(m.popFrom(len(m.stack) - int(op-0x84)))
	case 't':
		m.push(m.popMarked())
	case ']':
		m.push(&list{})
	case 'a':
		m.extend(tuple{m.pop()})
	case 'e':
		m.extend(m.popMarked())
	case '}':
		m.push(dict{})
	case 's':
		m.setItems(m.popFrom(len(m.stack) - 2))
	case 'u':
		m.setItems(m.popMarked())
	case 'q': // BINPUT
		m.memo[m.unsigned(1)] = m.top()
	case 'r': // LONG_BINPUT
		m.memo[m.unsigned(4)] = m.top()
	case 0x94: // MEMOIZE
		m.memo[uint64(len(m.memo))] = m.top()
	case 'h': // BINGET
		m.recall(m.unsigned(1))
	case 'j': // LONG_BINGET
		m.recall(m.unsigned(4))
	case 'c': // GLOBAL
		m.name(m.line(), m.line())
	case 0x93: // STACK_GLOBAL
		name, _ := m.pop().(string)
		module, _ := m.pop().(string)
		m.name(module, name)
	case 'Q': // BINPERSID
		source, err := newStorage(m.pop(), m.records)
		m.fail(err)
		m.push(source)
	case 'R': // REDUCE
		args, _ := m.pop().(tuple)
		function, _ := m.pop().(global)
		m.call(function, args)
	case 'b': // BUILD: the _metadata attribute of a state_dict, which nothing here needs
		m.pop()
	default:
		m.fail(fmt.Errorf("opcode %#02x is not one that plain data and tensors need", op))
	}
}

func (m *machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

func (m *machine) take(n uint64) []byte {
	if n > uint64(len(m.program)) {
		m.fail(errors.New("it ends too soon"))
		return nil
	}
	taken := m.program[:n]
	m.program = m.program[n:]
	return taken
}

func (m *machine) unsigned(size uint64) uint64 {
	var padded [8]byte
	copy(padded[:], m.take(size))
	return binary.LittleEndian.Uint64(padded[:])
}

func (m *machine) signed(size uint64) int64 {
	if size > 8 {
		m.fail(errors.New("it holds an integer of more than 64 bits"))
		return 0
	}
	spare := 64 - 8*size
	return int64(m.unsigned(size)<<spare) >> spare
}

func (m *machine) line() string {
	text, _, _ := bytes.Cut(m.program, []byte{'\n'})
	m.take(uint64(len(text)) + 1)
	return string(text)
}

func (m *machine) push(value any) { m.stack = append(m.stack, value) }

func (m *machine) top() any {
	if len(m.stack) == 0 {
		m.fail(errStack)
		return nil
	}
	return m.stack[len(m.stack)-1]
}

func (m *machine) pop() any {
	value := m.top()
	m.stack = m.stack[:max(len(m.stack)-1, 0)]
	return value
}

func (m *machine) popFrom(start int) tuple {
	if start < 0 || start > len(m.stack) {
		m.fail(errStack)
		return nil
	}
	items := append(tuple{}, m.stack[start:]...)
	m.stack = m.stack[:start]
	return items
}

func (m *machine) popMarked() tuple {
	last := len(m.marks) - 1
	if last < 0 {
		m.fail(errStack)
		return nil
	}
	start := m.marks[last]
	m.marks = m.marks[:last]
	return m.popFrom(start)
}

func (m *machine) recall(key uint64) {
	value, found := m.memo[key]
	if !found {
		m.fail(errStack)
	}
	m.push(value)
}

func (m *machine) extend(items tuple) {
	if target, ok := m.top().(*list); ok {
		target.items = append(target.items, items...)
	} else {
		m.fail(errStack)
	}
}

// maxKeyBytes bounds the work of hashing one memoised key over and over.
const maxKeyBytes = 1024

func (m *machine) setItems(pairs tuple) {
	target, ok := m.top().(dict)
	if !ok || len(pairs)%2 != 0 {
		m.fail(errStack)
		return
	}
	for i := 0; i < len(pairs); i += 2 {
		key, ok := pairs[i].(string)
		if number, isNumber := pairs[i].(int64); isNumber {
			key, ok = strconv.FormatInt(number, 10), true
		}
		if !ok || len(key) > maxKeyBytes {
			m.fail(errors.New("a dict's key is neither a short string nor an integer"))
			return
		}
		target[key] = pairs[i+1]
	}
}

func (m *machine) name(module, name string) {
	full := global(module + "." + name)
	if _, isStorage := storageTypes[string(full)]; !isStorage && full != orderedDict && full != rebuildTensor && full != rebuildParameter {
		m.fail(fmt.Errorf("it asks for %.80q, and only plain data and tensors are read", full))
	}
	m.push(full)
}

func (m *machine) call(function global, args tuple) {
	switch {
	case function == orderedDict && len(args) == 0:
		m.push(dict{})
	case function == rebuildParameter && len(args) > 0:
		m.push(args[0])
	case function == rebuildTensor:
		tensor, err := newTensor(args)
		m.fail(err)
		m.push(tensor)
	default:
		m.fail(errStack)
	}
}

// export copies a value into the public types. The limits also stop cycles, and shared references
// that would multiply when unfolded.
func export(value any, depth int, budget *int) (_ any, err error) {
	if depth > MaxNesting {
		return nil, errTooDeep
	}
	if *budget--; *budget < 0 {
		return nil, errTooMany
	}
	switch value := value.(type) {
	case *list:
		return export(tuple(value.items), depth, budget)
	case tuple:
		items := make([]any, len(value))
		for i, item := range value {
			if items[i], err = export(item, depth+1, budget); err != nil {
				return nil, err
			}
		}
		return items, nil
	case dict:
		items := make(map[string]any, len(value))
		for key, item := range value {
			if items[key], err = export(item, depth+1, budget); err != nil {
				return nil, err
			}
		}
		return items, nil
	case global, storage:
		return nil, errors.New("it holds a class or a bare storage, and only plain data and tensors are read")
	default:
		return value, nil
	}
}
