! The same exchange through each of Fortran's three bindings.

subroutine with_header(rank)
  implicit none
  include "mpif.h"
  integer :: rank, request, error, sent(3), received(3)
  sent = rank
  call MPI_Irecv(received, 3, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, request, error)
  call MPI_Send(sent, 3, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Gather(rank, 1, MPI_INTEGER, sent, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  if (any(received /= 1 - rank)) print *, "wrong"
end subroutine

subroutine with_module(rank)
  use mpi
  implicit none
  integer :: rank, request, error, sent(3), received(3)
  sent = rank
  call MPI_Irecv(received, 3, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, request, error)
  call MPI_Send(sent, 3, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Gather(rank, 1, MPI_INTEGER, sent, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  if (any(received /= 1 - rank)) print *, "wrong"
end subroutine

module modern
  use mpi_f08
  implicit none
contains
  subroutine with_types(rank)
    integer :: rank, sent(3), received(3)
    type(MPI_Request) :: request
    sent = rank
    call MPI_Irecv(received, 3, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, request)
    call MPI_Send(sent, 3, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Gather(rank, 1, MPI_INTEGER, sent, 1, MPI_INTEGER, 0, MPI_COMM_WORLD)
    if (any(received /= 1 - rank)) print *, "wrong"
  end subroutine
end module

program bindings
  use modern
  implicit none
  integer :: rank
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call with_header(rank)
  call with_module(rank)
  call with_types(rank)
  call MPI_Finalize()
end program
