package nodeproxy

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

// batchSize is how much one system call moves.
const batchSize = 64 << 10

// A connection borrows these only while it has bytes in hand.
var (
	readBatches  = sync.Pool{New: func() any { return new([batchSize]byte) }}
	writeBatches = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, batchSize+batchSize/4) }} // with room for what TLS adds
)

// A socket is a TCP connection that moves many TLS records in one system call, and holds no buffer while it is quiet.
// Go's TLS makes a call for each record, which would be most of a proxy's work. And most connections are quiet watches.
type socket struct {
	// Conn is tcp, without the methods by which io.Copy would go round the batches.
	net.Conn
	tcp *net.TCPConn

	// received is nil unless unread, which is a part of it, has bytes.
	received *[batchSize]byte
	unread   []byte
	// partner gets what is read here. It is nil until join.
	partner *socket

	// writing guards unsent, since TLS also writes from the goroutine that reads.
	writing sync.Mutex
	unsent  *bufio.Writer
}

// asSocket takes the result of dialling or accepting.
func asSocket(connection net.Conn, err error) (*socket, error) {
	if err != nil {
		return nil, err
	}
	tcp, isTCP := connection.(*net.TCPConn)
	if !isTCP {
		return nil, errors.Join(errors.New("the connection is not TCP"), connection.Close())
	}
	return &socket{Conn: tcp, tcp: tcp}, nil
}

// join makes two sockets partners. From then on, what is written to one is held back until the other has nothing more to give.
func join(a, b *socket) {
	a.partner = b
	b.partner = a
}

func (s *socket) Read(into []byte) (int, error) {
	if len(s.unread) == 0 {
		if err := s.receive(); err != nil {
			return 0, err
		}
	}
	size := copy(into, s.unread)
	s.unread = s.unread[size:]
	if len(s.unread) == 0 {
		readBatches.Put(s.received)
		s.received, s.unread = nil, nil
	}
	return size, nil
}

// receive sends on what has been read so far, and waits for more.
func (s *socket) receive() error {
	if s.partner != nil {
		if err := s.partner.flush(); err != nil {
			return err
		}
	}
	raw, err := s.tcp.SyscallConn()
	if err != nil {
		return err
	}
	var readErr error
	// Go calls this again when the socket has something, for as long as it returns false.
	err = raw.Read(func(fd uintptr) (isDone bool) {
		readErr = s.readWithoutWaiting(int(fd))
		return !errors.Is(readErr, syscall.EAGAIN)
	})
	if err != nil {
		return err
	}
	return readErr
}

func (s *socket) readWithoutWaiting(fd int) error {
	batch, _ := readBatches.Get().(*[batchSize]byte)
	size, err := syscall.Read(fd, batch[:])
	for errors.Is(err, syscall.EINTR) {
		size, err = syscall.Read(fd, batch[:])
	}
	if size > 0 {
		s.received, s.unread = batch, batch[:size]
		return nil
	}
	readBatches.Put(batch)
	if err != nil {
		return os.NewSyscallError("read", err)
	}
	return io.EOF
}

func (s *socket) Write(bytes []byte) (int, error) {
	if s.partner == nil { // a handshake waits for the answer
		return s.tcp.Write(bytes)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.unsent == nil {
		s.unsent, _ = writeBatches.Get().(*bufio.Writer)
		s.unsent.Reset(s.tcp)
	}
	return s.unsent.Write(bytes)
}

func (s *socket) flush() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.unsent == nil {
		return nil
	}
	err := s.unsent.Flush()
	s.unsent.Reset(nil)
	writeBatches.Put(s.unsent)
	s.unsent = nil
	return err
}
